# frozen_string_literal: true

require_relative "../test_helper"
require_relative "safety"

# The shared tests of scopes, and those that need the fake driver or a Cumo of another shape.
class ScopeTest < CumoPoolTest
  include ScopeSafety

  parallelize_me!

  %i[symbolic no_plt static].each do |link|
    define_method("test_it_works_in_a_#{link}_link") do
      with_cumo(<<~RUBY, cumo: { link: }, stderr: link == :static ? /stays on its own pool/ : /\A\z/)
        made = []
        CumoPool.scope { made.push(fresh, fresh).last }
        assert_equal [%i[freed live], KIB], [states(made), memory_pool.used_bytes]
      RUBY
    end
  end

  def test_without_cumo_it_frees_buffers_and_loads_nothing
    in_child(<<~RUBY, driver: :none)
      Cumo.autoload(:NArray, "a_file_that_is_missing")
      buffer = nil
      assert_equal [:value], CumoPool.scope(keep: Object.new) { (buffer = CumoPool.allocate(8)) && [:value] }
      assert_equal [true, :value], [buffer.freed?, CumoPool.keep(:value)]
    RUBY
  end

  def test_cumo_may_load_after_the_first_scope_or_inside_one
    with_cumo(<<~RUBY, features: scope_features - ["cumo"])
      made = []
      CumoPool.scope { require "cumo" and made.push(fresh).size }
      CumoPool.scope { made.push(fresh).size }
      assert_equal %i[live freed], states(made)
    RUBY
  end

  def test_a_missing_block_and_a_bad_setting_are_named
    assert_match(/needs a block/, assert_raises(ArgumentError) { CumoPool.scope }.message)
    assert in_child("CumoPool.scope { ($buffer = CumoPool.allocate(8)).size }; $buffer.freed?",
                    env: { CUMO_MEMORY_POOL_SCOPE: "chek" }, stderr: /\Acumo_pool: .*SCOPE="chek".*CHECK.*\n\z/)
  end

  def test_a_block_goes_back_to_its_stream_with_work_still_queued
    with_cumo(<<~RUBY, cumo: { flavour: :newest })
      stream = driver.create_stream
      address = CumoPool.scope do
        Cumo::CUDA::Runtime.current_stream = stream
        cumo_array(MIB).fill_bytes(1).address.tap { Cumo::CUDA::Runtime.current_stream = 0 }
      end
      assert_equal [1, 0], [driver.pending, memory_pool.used_bytes]
      refute_equal address, cumo_array(MIB).address
      Cumo::CUDA::Runtime.current_stream = stream
      assert_equal [address, [2]], cumo_array(MIB).fill_bytes(2).then { [_1.address, _1.to_a.uniq] }
    RUBY
  end

  def test_an_array_with_work_on_another_stream_is_not_reused
    with_cumo(<<~RUBY, cumo: { flavour: :newest })
      stream, source = driver.create_stream, CumoPool::Pool.new(kind: :pinned).allocate(KIB).write("\7" * KIB)
      ways = [->(it) { on_stream(stream) { it.fill_bytes(7) } }, ->(it) { it.set(source.address, stream) }]
      in_state = lambda do |way|
        way.call((state = [cumo_array(KIB)]).first)
        CumoPool.scope(state:) { state.clear }
      end
      GC.disable
      [in_state, ->(way) { CumoPool.scope { way.call(cumo_array(KIB)).size } }].product(ways) do |scope, way|
        scope.call(way)
        zeros = Cumo::UInt8.zeros(KIB).tap(&:to_a)
        driver.synchronize(stream)
        assert_equal [0], zeros.to_a.uniq
      end
    RUBY
  end

  def test_a_buffers_declared_use_outlasts_its_scope
    in_child(<<~RUBY)
      pool, other = CumoPool::Pool.new(kind: :device), CumoPool::Stream.new
      address = CumoPool.scope { pool.allocate(KIB).use_on(other).address.tap { driver.fill(_1, KIB, 1, stream: other) } }
      refute_equal address, pool.allocate(KIB).address
      other.synchronize
      assert_equal address, pool.allocate(KIB).address
    RUBY
  end

  def test_a_failed_free_is_raised_and_leaves_the_rest_to_the_gc
    with_cumo(<<~RUBY)
      failing = Class.new(Cumo::DFloat) { def free = raise(IOError) }
      garbage do
        made = []
        assert_raises(IOError) { CumoPool.scope { made.concat(Array.new(100) { fresh }) << failing.new(8).seq and nil } }
        assert_equal [:live], states(made.first(100)).uniq
      end
      GC.start
      assert_equal 0, memory_pool.used_bytes
    RUBY
  end

  def test_a_forked_child_frees_only_what_its_own_scopes_made
    in_child(<<~RUBY, driver: :host)
      inherited = own = nil
      pid = CumoPool.scope { (inherited = CumoPool.allocate(8)) && fork }
      CumoPool.scope { (own = CumoPool.allocate(8)).size }
      GC.start
      exit!(own.freed? && !inherited.freed?) unless pid
      assert_equal [true, true], [Process.wait2(pid).last.success?, inherited.freed?]
    RUBY
  end

  def test_exit_is_silent_from_inside_a_scope
    with_cumo("CumoPool.scope { $kept = [fresh, fresh.view, CumoPool.allocate(8), CumoPool.scope { fresh }]; exit }")
  end
end
