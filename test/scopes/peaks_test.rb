# frozen_string_literal: true

require_relative "../test_helper"
require_relative "rules"

# A scope never raises the peak, and never changes a number.
class ScopePeaksTest < CumoPoolTest
  parallelize_me!

  FEATURES = [*ScopeRules::FEATURES, File.join(__dir__, "model.rb")].freeze

  PROGRAMS = {
    many_temporaries: "4.times { scope { 1000.times { cumo_array(8 * MIB) } } }",
    waiting_requests: <<~RUBY,
      serve = ->(count, &wait) { scope { count.times { cumo_array(8 * MIB) }.then { wait&.call } } }
      5.times { serve.call(100) }
      waiting = Array.new(8) { Fiber.new { serve.call(1) { Fiber.yield } }.tap(&:resume) }
      1000.times { cumo_array(8 * MIB) }
    RUBY
    large_steps: <<~RUBY,
      6.times { scope { 20.times.inject(cumo_array(64 * MIB)) { |held, _| held && cumo_array(64 * MIB) }.size } }
    RUBY
    failing_steps: "40.times { scope { Array.new(20) { cumo_array(8 * MIB) }.then { raise IOError } } rescue IOError }"
  }.freeze

  PROGRAMS.to_a.product([nil, "64MiB"]) do |(name, program), garbage|
    define_method("test_#{name}_#{garbage}") do
      scoped, plain = %w[on off].map do |mode|
        in_child("def scope(&) = CumoPool.scope(&); #{program.tr("\n", ";")}; CumoPool.stats[:peak_used_bytes]",
                 cumo: true, env: { CUMO_MEMORY_POOL_SCOPE: mode, CUMO_MEMORY_POOL_GARBAGE: garbage })
      end
      assert_operator scoped, :<=, plain
      assert_operator scoped, :<=, 96 * MIB if garbage && name == :many_temporaries
    end
  end

  { one_array: [1, GIB], many_arrays: [64, 16 * MIB] }.to_a.product([0, 500_000]) do |(name, (count, bytes)), strings|
    define_method("test_a_replaced_model_of_#{name}_goes_promptly_beside_#{strings}_strings") do
      peak = in_child(<<~RUBY, cumo: true)
        heap, model = Array.new(#{strings}) { +"" }, {}
        garbage { model[:layers] = Array.new(#{count}) { cumo_array(#{bytes}) } }
        4.times { GC.start }
        20.times { CumoPool.scope(state: model) { (model[:layers] = model[:layers].map { cumo_array(_1.size) }).size } }
        CumoPool.stats[:peak_used_bytes]
      RUBY
      assert_operator peak, :<, 2.5 * GIB
    end
  end

  def test_dropping_a_preloaded_batch_in_each_step_walks_no_heap
    in_child(<<~RUBY, cumo: true)
      heap, batches = Array.new(1_000_000) { +"" }, Array.new(200) { cumo_array(MIB) }
      4.times { GC.start }
      def ObjectSpace.each_object(*) = raise("the heap was walked")
      majors = GC.stat(:major_gc_count)
      200.times { CumoPool.scope(state: batches) { batches.shift && cumo_array(MIB).size } }
      assert_equal majors, GC.stat(:major_gc_count)
    RUBY
  end

  def test_the_operands_of_a_kernel_on_a_named_stream_are_not_reused_under_it
    in_child(<<~RUBY, cumo: { flavour: :newest })
      stream, copy = Cumo::CUDA::Stream.new(non_blocking: true), Cumo::CUDA::Function.new
      ways = [->(to, from) { copy.launch([to, from], stream:) },
              ->(to, from) { stream.use and copy.launch([to, from]); Cumo::CUDA::Runtime.current_stream = 0 }]
      ways.product([KIB, 40 * MIB]) do |way, bytes|
        12.times do |run|
          result = cumo_array(bytes)
          CumoPool.scope { way.call(result, cumo_array(bytes).fill_bytes(run).tap { driver.finish }) and nil }
          cumo_array(bytes).fill_bytes(99).then { Cumo::CUDA::Runtime.cudaStreamSynchronize(0) }
          stream.synchronize
          assert_equal run, result.to_binary.getbyte(0)
        end
      end
    RUBY
  end

  def test_a_copy_on_a_named_stream_comes_after_the_kernels_of_freed_temporaries
    in_child(<<~RUBY, cumo: { flavour: :newest })
      stream, pinned = Cumo::CUDA::Stream.new(non_blocking: true), Cumo::CUDA::PinnedMemory.from_binary("\\7" * KIB)
      12.times do
        address = CumoPool.scope { cumo_array(KIB).fill_bytes(1).address }
        array = Cumo::UInt8.new(KIB).set(pinned, stream:)
        stream.synchronize
        assert_equal [address, [7]], [array.address, array.to_a.uniq]
        array.free
      end
    RUBY
  end

  %i[tested newest].each do |flavour|
    define_method("test_random_programs_on_the_#{flavour}_cumo") do
      peaks = ENV.fetch("SCOPE_SEED", "1 2 3 4").split.to_h do |seed|
        scoped, plain = [true, false].map do |mode|
          in_child("[RandomScopes.new(#{seed}, scoped: #{mode}).answers, CumoPool.stats[:peak_used_bytes]]",
                   cumo: { flavour: }, features: FEATURES, stderr: /\A(cumo_pool: the scope at .* lets .*\n)*\z/,
                   env: { CUMO_MEMORY_POOL_GARBAGE: "32MiB" })
        end
        assert_equal plain.first, scoped.first, "SCOPE_SEED=#{seed}"
        [seed, [scoped.last, plain.last]]
      end
      # In blocks of 4 MiB. Where a collection falls decides which one is in use during it.
      peaks.each do |seed, both|
        scoped, plain = both.map { _1 / (4 * MIB) }
        assert_operator scoped, :<=, plain + 1, "SCOPE_SEED=#{seed}"
      end
    end
  end
end
