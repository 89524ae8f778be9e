# frozen_string_literal: true

require_relative "../test_helper"

class WithAllocatorTest < CumoPoolTest
  def setup
    @pools = Array.new(2) { CumoPool::Pool.new(kind: :host) }
  end

  def test_scopes_nest_and_return_the_value_of_the_block
    seen = CumoPool.with_allocator(@pools[0]) { [giver, CumoPool.with_allocator(@pools[1]) { giver }, giver] }
    assert_equal [0, 1, 0, nil], [*seen, giver]
  end

  def test_every_way_out_ends_the_scope
    assert_raises(IOError) { CumoPool.with_allocator(@pools[0]) { raise IOError } }
    assert_equal :thrown, catch(:out) { CumoPool.with_allocator(@pools[0]) { throw :out, :thrown } }
    assert_equal :broken, (CumoPool.with_allocator(@pools[0]) { break :broken })
    assert_nil giver
    after_kill = :unset
    Thread.new do
      CumoPool.with_allocator(@pools[0]) { Thread.current.kill }
    ensure
      after_kill = giver
    end.join
    assert_nil after_kill
  end

  def test_a_scope_covers_its_threads_fibers_and_no_other_thread
    seen = CumoPool.with_allocator(@pools[0]) { [Fiber.new { giver }.resume, Thread.new { giver }.value] }
    assert_equal [0, nil], seen
  end

  def test_fibers_can_leave_their_scopes_in_any_order
    fibers = @pools.map { |pool| Fiber.new { CumoPool.with_allocator(pool) { Fiber.yield } } }
    assert_equal [0, 1, 1, nil], ((fibers * 2).map { _1.resume.then { giver } })
  end

  def test_the_scope_of_an_abandoned_fiber_lasts_until_that_is_collected
    in_child(<<~RUBY, driver: :host)
      outer, inner = Array.new(2) { CumoPool::Pool.new(kind: :host) }
      CumoPool.with_allocator(outer) do
        kept = []
        garbage { kept << Enumerator.new { |out| CumoPool.with_allocator(inner) { out << 1 } }.tap(&:next) }
        GC.start
        assert inner.owns?(CumoPool.allocate(1))
        kept.clear
        GC.start
        assert outer.owns?(CumoPool.allocate(1))
      end
      assert_equal [false, false], [outer, inner].map { _1.owns?(CumoPool.allocate(1)) }
    RUBY
  end

  def test_a_pool_that_cumo_keeps_a_block_of_says_so_when_closed
    in_child(<<~RUBY, cumo: true)
      [->(pool) { pool }, ->(pool) { CumoPool::Allocator.tree(pool, max_bytes: MIB, threshold: 0) }].each do |wrap|
        pool = CumoPool::Pool.new(kind: :managed)
        buffer = pool.allocate(MIB)
        refute_match(/Cumo/, assert_raises(CumoPool::Error) { pool.close }.message)
        workspace = CumoPool.with_allocator(wrap.(pool)) { Cumo::UInt8.new(KIB).allocate_unreported }
        message = assert_raises(CumoPool::Error) { pool.close }.message
        assert_match(/2 still hold.*Cumo holds 1 of them \\(1024 bytes\\).*cuSOLVER.*before with_allocator/, message)
        [buffer, workspace].each(&:free)
        pool.close
      end
    RUBY
  end

  def test_a_named_allocator_is_not_redirected
    assert @pools[1].owns?(CumoPool.with_allocator(@pools[0]) { @pools[1].allocate(1) })
  end

  def test_it_needs_an_allocator_and_a_block
    assert_match(/allocator must be/, assert_raises(TypeError) { CumoPool.with_allocator(:host) { nil } }.message)
    assert_match(/block/, assert_raises(ArgumentError) { CumoPool.with_allocator(@pools[0]) }.message)
  end

  def test_threads_that_share_a_native_thread_and_ractors_keep_their_own_choice
    in_child(<<~RUBY, driver: :host, env: { RUBY_MN_THREADS: 1, RUBY_MAX_CPU: 1 })
      Warning[:experimental] = false
      def Process.keeps_its_choice?
        pool = CumoPool::Allocator.tree(CumoPool::Pool.new(kind: :host), max_bytes: MIB, threshold: 0.5)
        CumoPool.with_allocator(pool) { Array.new(50) { Thread.pass || pool.owns?(CumoPool.allocate(1)) }.all? }
      end
      threads = Array.new(4) { Thread.new { Process.keeps_its_choice? } }
      assert_equal [true] * 4, threads.map(&:value)
      ractors = Array.new(2) { Ractor.new { Process.keeps_its_choice? } }
      assert_equal [true] * 2, ractors.map { _1.respond_to?(:value) ? _1.value : _1.take }
    RUBY
  end

  def test_cumo_arrays_come_from_the_allocator_and_outlive_both_it_and_the_block
    in_child(<<~RUBY, cumo: true)
      %i[managed pinned].each do |kind|
        counted = CumoPool::Allocator.stats(CumoPool::Allocator.direct(kind), name: kind)
        array = nil
        garbage do
          cache = CumoPool::Allocator.tree(counted, max_bytes: MIB, threshold: 0)
          array = CumoPool.with_allocator(cache) { Cumo::DFloat.new(128).seq }
        end
        GC.start
        assert_equal [kind, KIB, 0], [driver.allocation(array.address).kind, counted.stats[:used_bytes], memory_pool.used_bytes]
        assert_equal (0...128).to_a, array.to_a
        array.free
        assert_equal 0, counted.stats[:used_bytes]
      end
    RUBY
  end

  def test_garbage_is_collected_to_stay_within_the_allocator_and_its_errors_reach_the_program
    in_child(<<~RUBY, cumo: true)
      fixed = CumoPool::Allocator.fixed(CumoPool::Pool.new(kind: :managed, limit: 8 * MIB), min: 1, max: MIB, keep: 2)
      CumoPool.with_allocator(fixed) do
        50.times { cumo_array(MIB) }
        assert_raises(ArgumentError) { cumo_array(2 * MIB) }
        assert_raises(Cumo::CUDA::OutOfMemoryError) { Array.new(9) { cumo_array(MIB) } }
      end
      assert_equal 0, CumoPool.stats[:allocations]
    RUBY
  end

  def test_memory_that_one_side_cannot_reach_is_refused
    in_child(<<~RUBY)
      %i[device host].each do |kind|
        mixed = CumoPool::Allocator.fallback(CumoPool::Pool.new(kind: :managed), CumoPool::Allocator.direct(kind))
        error = assert_raises(ArgumentError) { CumoPool.with_allocator(mixed) { flunk } }
        assert_includes error.message, "\#{kind} memory"
      end
    RUBY
  end

  private

  def giver
    buffer = CumoPool.allocate(1)
    @pools.index { _1.owns?(buffer) }.tap { buffer.free }
  end
end
