# frozen_string_literal: true

require_relative "gpu_helper"
require_relative "../scopes/guide"
require_relative "../scopes/rules"

# The shared tests of scopes, and those of the parts of Cumo that the stand-in lacks.
class ScopeOnGpuTest < GpuTest
  include ScopeRules
  include GuideChecks

  def test_every_kind_of_view_spares_its_base
    with_cumo(<<~RUBY)
      views = [-> { _1.transpose }, -> { _1.flatten }, -> { _1.reverse }, -> { _1.diagonal }, -> { _1[1, true] },
               -> { _1[[3, 1], true] }, -> { _1[Cumo::Int32[5, 2]] }, -> { _1[_1.gt(12)] }, -> { _1[2, 2] },
               -> { _1.inplace + 1 }, -> { _1.expand_dims(0) }]
      views.each do |view|
        spared, = once_proved { |list| list << CumoPool.scope { view.call(Cumo::DFloat.new(4, 4).seq + 0) } }
        Array.new(8) { Cumo::DFloat.new(4, 4).fill(-1) }
        assert_equal view.call(Cumo::DFloat.new(4, 4).seq).to_a, spared.to_a
      end
    RUBY
  end

  def test_every_type_is_freed_and_then_refused_as_an_index_a_mask_or_an_operand
    with_cumo(<<~RUBY)
      types = %i[Int32 Bit DFloat SFloat DComplex SComplex Int64 Int16 Int8 UInt64 UInt32 UInt16 UInt8]
      made = once_proved { |list| CumoPool.scope { types.each { list << Cumo.const_get(_1).new(128).fill(1) } } }
      assert_equal 0, memory_pool.used_bytes
      made.each { |array| assert_raises(CumoPool::FreedError) { array.to_a } }
      made.first(2).each { |index| assert_raises(CumoPool::FreedError) { fresh[index] } }
      assert_raises(CumoPool::FreedError) { fresh.dot(made[2]) }
      assert_equal [[128], NUMBERS], [made.last.shape, fresh.to_a]
    RUBY
  end

  def test_an_robject_spares_its_elements
    with_cumo(<<~RUBY)
      box = Struct.new(:array)
      held, = once_proved { |list| CumoPool.scope { Cumo::RObject.new(2).fill(box.new(fresh.tap { list << _1 })).view } }
      assert_equal NUMBERS, held.to_a
    RUBY
  end

  def test_an_array_over_a_frozen_string_stays_usable
    with_cumo(<<~RUBY)
      bytes = NUMBERS.pack("d*").freeze
      made = once_proved { |list| CumoPool.scope { list << Cumo::DFloat.new(128).tap { _1.store_binary(bytes) } and nil } }
      assert_equal [NUMBERS] * 2, [made.first.to_a, bytes.unpack("d*")]
    RUBY
  end

  def test_results_match_those_without_scopes_while_kernels_are_still_running
    with_cumo(<<~RUBY)
      step = ->(x) { Cumo::NMath.tanh(x.dot(x.transpose) / 512 - x.mean(axis: 0)) + 0.01 }
      start = Cumo::SFloat.new(512, 512).seq / 2**18
      plain = (1..30).inject(start) { |x, _| step.call(x) }
      scoped = (1..30).inject(start) { |x, _| CumoPool.scope { step.call(x) } }
      assert plain.to_binary == scoped.to_binary, "the results differ"
    RUBY
  end
end
