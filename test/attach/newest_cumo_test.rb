# frozen_string_literal: true

require_relative "../test_helper"

# Where the newest Cumo differs from 0.5.9: that the stand-in plays each, and that the gem copes.
class NewestCumoTest < CumoPoolTest
  parallelize_me!

  def test_its_own_pool_takes_off_and_false_in_any_case
    %w[off False].each do |setting|
      env = { CUMO_MEMORY_POOL: setting }
      assert_equal [true, false], on_both("memory_pool.enabled?", features: ["cumo"], env:)
    end
  end

  def test_a_pool_enabled_before_the_gem_stays_on_whatever_the_variable_said
    %w[OFF off False].each do |setting|
      assert in_child('memory_pool.enable; require "cumo_pool"; CumoPool.attached? && memory_pool.enabled?',
                      cumo: true, features: ["cumo"], env: { CUMO_MEMORY_POOL: setting }), setting
    end
  end

  def test_it_works_in_the_primary_context
    assert_equal [false, true], on_both(<<~RUBY)
      kept, context = cumo_array(KIB), driver.current_context
      Cumo::CUDA::Runtime.cudaSetDevice(0)
      context == driver.current_context
    RUBY
  end

  # From Ruby 3.3, an object with no mark function counts as write-barrier protected.
  def test_its_large_arrays_never_grow_old
    code = <<~RUBY
      require "objspace"
      arrays = [KIB, MIB].map { cumo_array(_1) }
      4.times { GC.start }
      arrays.map { ObjectSpace.dump(_1).include?('"old":true') }
    RUBY
    assert_equal [[RUBY_VERSION >= "3.3"] * 2, [true, false]], on_both(code)
  end

  def test_a_frozen_array_refuses_free
    assert_equal [true, :refused], on_both("begin; cumo_array(KIB).freeze.free; rescue FrozenError; :refused; end")
  end

  def test_its_reads_are_staged_and_so_its_results_stay_on_the_card
    assert_equal [[false, 0], [true, 3]], on_both(<<~RUBY)
      scalars = Array.new(3) { cumo_array(1).tap(&:extract_cpu) }
      [driver.allocation(scalars.last.address).resident, driver.calls(:cuMemHostAlloc)]
    RUBY
  end

  def test_the_stream_belongs_to_the_ruby_thread_and_its_fibers
    in_child(<<~RUBY, cumo: true)
      address = -> { cumo_array(MIB).then { |array| array.address.tap { array.free } } }
      on_null, stream = address.call, driver.create_stream
      Thread.new { Cumo::CUDA::Runtime.current_stream = stream }.join
      assert_equal on_null, Thread.new(&address).value
      Cumo::CUDA::Runtime.current_stream = stream
      refute_equal on_null, on_stream = address.call
      assert_equal on_stream, Fiber.new { address.call }.resume
    RUBY
  end

  def test_a_destroyed_current_stream_raises_and_costs_nothing
    in_child(<<~RUBY, cumo: true)
      def fail_often(count) = count.times { cumo_array(MIB) rescue ArgumentError }
      early = cumo_array(MIB)
      Cumo::StandIn.lose_stream
      assert_match(/destroyed/, assert_raises(ArgumentError) { CumoPool.scope { cumo_array(MIB) } }.message)
      fail_often(20_000)
      before = resident_bytes
      fail_often(20_000)
      assert_operator resident_bytes - before, :<, 512 * KIB
      early.free
      assert_equal [0, 1], CumoPool.stats.values_at(:used_bytes, :allocations)
      Cumo::CUDA::Runtime.current_stream = 0
      assert_equal [1], cumo_array(KIB).fill_bytes(1).to_a.uniq
      check_invariants
    RUBY
  end

  def test_a_lasting_workspace_outlives_the_scope_that_first_needed_it
    in_child(<<~RUBY, cumo: true)
      2.times { CumoPool.scope { cumo_array(MIB).then { Cumo::StandIn.solve } } }
      GC.start
      memory_pool.free_all_blocks
      Cumo::StandIn.solve
      Cumo::CUDA::Runtime.cudaDeviceSynchronize
      assert_equal 32 * MIB + 512, memory_pool.used_bytes
    RUBY
  end

  def test_a_pool_that_holds_the_workspace_refuses_to_close_and_stays_usable
    in_child(<<~RUBY, cumo: true)
      pool = CumoPool::Pool.new(kind: :managed)
      CumoPool.with_allocator(pool) { Cumo::StandIn.solve }
      assert_match(/cuSOLVER/, assert_raises(CumoPool::Error) { pool.close }.message)
      Cumo::StandIn.solve
      assert_equal "usable", pool.allocate(6).write("usable").read
    RUBY
  end

  private

  def default_cumo = { flavour: :newest }
  def on_both(code, **options) = %i[tested newest].map { in_child(code, cumo: { flavour: _1 }, **options) }
end
