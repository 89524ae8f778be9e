# frozen_string_literal: true

require_relative "../test_helper"

# What sets each building block apart. What they share is in conformance.rb.
class BuildingBlocksTest < CumoPoolTest
  Allocator = CumoPool::Allocator

  def setup
    @pool = CumoPool::Pool.new(kind: :host)
    @upstream = Allocator.stats(@pool, name: "upstream")
  end

  def teardown = check_invariants

  def test_fixed_serves_its_range_with_one_size_and_keeps_so_many
    fixed = Allocator.fixed(@upstream, min: 100, max: 2 * KIB, keep: 2)
    buffers = [100, KIB, 2 * KIB].map { fixed.allocate(_1) }
    assert_equal 6 * KIB, upstream(:used_bytes)
    last = buffers.last.address
    buffers.each(&:free)
    assert_equal 4 * KIB, upstream(:used_bytes)
    assert_equal [last, 3], [fixed.allocate(100).address, upstream(:allocations)]
    [99, (2 * KIB) + 1].each { |size| assert_names("size #{size}", "100..=2048") { fixed.allocate(size) } }
  end

  def test_tree_reuses_the_best_fit_unless_it_is_too_large
    tree = Allocator.tree(@upstream, max_bytes: MIB, threshold: 0.5)
    buffers = [64, 16, 32].map { tree.allocate(_1 * KIB) }
    _, small, medium = buffers.map(&:address)
    buffers.each(&:free)
    too_small = tree.allocate(7 * KIB)
    reused = [17, 8].map { tree.allocate(_1 * KIB) }
    assert_equal [[medium, small], 4], [reused.map(&:address), upstream(:allocations)]
    refute_equal small, too_small.address
  end

  def test_a_full_tree_gives_up_its_oldest_blocks_and_never_keeps_one_over_its_size
    tree = Allocator.tree(@upstream, max_bytes: 10 * KIB, threshold: 1)
    [3, 4, 5, 11].map { tree.allocate(_1 * KIB) }.each(&:free)
    assert_equal 9 * KIB, upstream(:used_bytes)
    tree.free_all_blocks
    assert_equal 0, @pool.stats[:reserved_bytes]
  end

  def test_a_cache_keeps_streams_apart_and_can_release_one
    tree = Allocator.tree(@upstream, max_bytes: MIB, threshold: 0)
    [[KIB, 70], [KIB, 80], [KIB, 70]].each { |size, stream| tree.allocate(size, stream:).free }
    assert_equal 2 * KIB, upstream(:used_bytes)
    tree.free_all_blocks(70)
    assert_equal KIB, upstream(:used_bytes)
  end

  def test_bucketizer_asks_the_block_for_each_range_and_refuses_the_rest
    buckets = {}
    bucketizer = Allocator.bucketizer(min: 10, max: 34, step: 10) do |low, high|
      buckets[low..high] = Allocator.stats(@pool, name: "#{low}..#{high}")
    end
    assert_equal [10..19, 20..29, 30..34], buckets.keys
    [10, 19, 20, 34].each do |size|
      buffer = bucketizer.allocate(size)
      assert_equal buckets.keys.select { _1.cover?(size) }, (buckets.keys.select { buckets[_1].owns?(buffer) })
    end
    [9, 35].each { |size| assert_names("size #{size}") { bucketizer.allocate(size) } }
  end

  def test_segregator_frees_to_the_giver_whatever_the_size_was_rounded_to
    small, large = %w[small large].map { Allocator.stats(@pool, name: _1) }
    segregator = Allocator.segregator(100, small:, large:)
    [100, 101, 101].each { segregator.allocate(_1).free }
    assert_equal [[1, 1], [2, 2]], ([small, large].map { _1.stats.values_at(:allocations, :frees) })
    assert large.owns?(segregator.allocate(100).resize(101))
  end

  def test_fallback_takes_over_for_a_size_or_for_want_of_memory
    primary = Allocator.fixed(CumoPool::Pool.new(kind: :host, limit: KIB), min: 1, max: KIB, keep: 1)
    fallback = Allocator.fallback(primary, @upstream)
    buffers = [2 * KIB, KIB, KIB].map { fallback.allocate(_1) }
    assert_equal [false, true, false], (buffers.map { primary.owns?(_1) })
    assert(buffers.all? { fallback.owns?(_1) })
  end

  def test_fallback_hides_no_other_error
    @pool.close
    assert_raises(CumoPool::ClosedError) { Allocator.fallback(@pool, Allocator.direct(:host)).allocate(1) }
  end

  def test_fallback_collects_garbage_when_only_the_primary_could_fit_the_request
    fallback = Allocator.fallback(*[MIB, KIB].map { CumoPool::Pool.new(kind: :host, limit: _1) })
    garbage { fallback.allocate(MIB) }
    assert_equal MIB, fallback.allocate(MIB).size
  end

  def test_siblings_over_one_upstream_do_not_own_each_others_buffers
    siblings = [Allocator.tree(@pool, max_bytes: MIB, threshold: 0), Allocator.fixed(@pool, min: 0, max: KIB, keep: 1),
                Allocator.fallback(@pool, @pool), Allocator.segregator(1, small: @pool, large: @pool), @upstream]
    siblings.each do |giver|
      buffer = giver.allocate(KIB)
      assert_equal [giver], (siblings.select { _1.owns?(buffer) })
    end
  end

  def test_stats_counts_blocks_bytes_and_the_peak_but_no_failure_as_an_allocation
    first, second = [KIB, 1000].map { @upstream.allocate(_1) }
    first.free
    second.resize(1500)
    assert_raises(Cumo::CUDA::OutOfMemoryError) { @upstream.allocate(2**60) }
    assert_equal({ allocations: 2, frees: 1, allocated_bytes: 2560, freed_bytes: 1024, used_bytes: 1536,
                   peak_used_bytes: 2048 }, @upstream.stats.except(:failures, :allocation_seconds, :free_seconds))
    assert @upstream.stats.values_at(:failures, :allocation_seconds, :free_seconds).all?(&:positive?)
    assert_equal "upstream", @upstream.name
  end

  def test_a_pool_closes_under_an_idle_cache_but_not_under_a_live_buffer
    tree = Allocator.tree(Allocator.fixed(@pool, min: 1, max: KIB, keep: 4), max_bytes: MIB, threshold: 0)
    idle, live = Array.new(2) { tree.allocate(4).write("live") }
    idle.free
    assert_match(/live buffers: 1 /, assert_raises(CumoPool::Error) { @pool.close }.message)
    assert_equal "live", live.read
    live.free
    @pool.close
    assert_raises(CumoPool::ClosedError) { tree.allocate(4) }
  end

  def test_a_buffer_keeps_its_allocators_alive_and_a_dead_cache_returns_its_blocks
    kept = nil
    garbage do
      kept = Allocator.tree(CumoPool::Pool.new(kind: :host), max_bytes: MIB, threshold: 0).allocate(4).write("kept")
      Allocator.tree(@upstream, max_bytes: MIB, threshold: 0).allocate(KIB).free
    end
    GC.start
    assert_equal ["kept", 0], [kept.read, upstream(:used_bytes)]
  end

  def test_managed_memory_counts_against_the_limit_however_it_is_reached
    in_child(<<~RUBY, env: { CUMO_MEMORY_POOL_LIMIT: "64MiB" })
      direct = CumoPool::Allocator.direct(:managed)
      cache = CumoPool::Allocator.tree(direct, max_bytes: GIB, threshold: 1)
      all = [direct, cache, CumoPool::Pool.new(kind: :managed), CumoPool]
      all.product(all) do |holder, asker|
        held = holder.allocate(40 * MIB)
        assert_raises(Cumo::CUDA::OutOfMemoryError) { asker.allocate(40 * MIB) }
        held.free
        asker.allocate(41 * MIB).free
      end
      assert_operator driver.peak_bytes, :<=, 64 * MIB
    RUBY
  end

  def test_a_cache_keeps_contexts_and_devices_apart
    in_child(<<~RUBY)
      cache = CumoPool::Allocator.tree(CumoPool::Allocator.direct(:device), max_bytes: MIB, threshold: 0)
      take = -> { cache.allocate(KIB).then { |buffer| buffer.address.tap { buffer.free } } }
      first = take.call
      driver.create_context
      in_other_context = take.call
      driver.use_device(1)
      on_other_device = take.call
      driver.use_device(0)
      assert_equal [3, first], [[first, in_other_context, on_other_device].uniq.size, take.call]
      assert_equal 1, driver.allocation(on_other_device).device
    RUBY
  end

  def test_a_forked_child_leaves_inherited_allocators_alone
    in_child(<<~RUBY, driver: :host)
      pool = CumoPool::Pool.new(kind: :host)
      cache = CumoPool::Allocator.tree(pool, max_bytes: MIB, threshold: 0)
      inherited = [cache, CumoPool::Allocator.fallback(cache, pool), CumoPool::Allocator.stats(cache, name: "")]
      buffer = cache.allocate(4).write("mine")
      cache.allocate(KIB).free
      child = fork do
        inherited.each do |allocator|
          assert_match(/forked/, assert_raises(Cumo::CUDA::RuntimeError) { allocator.allocate(KIB) }.message)
          assert_raises(Cumo::CUDA::RuntimeError) { allocator.free_all_blocks }
          refute allocator.owns?(buffer)
        end
        fresh = CumoPool::Allocator.fixed(CumoPool::Allocator.direct(:host), min: 1, max: 4, keep: 1)
        assert_equal "mine", fresh.allocate(4).copy_from(buffer).read
      end
      assert_predicate Process.wait2(child).last, :success?
      assert cache.owns?(buffer)
    RUBY
  end

  def test_bad_values_raise_errors_that_name_the_argument
    assert_names("width_bytes * rows") { @pool.allocate_pitched(2**40, 2**40) }
    assert_names("rows") { @pool.allocate_pitched(1, -1) }
    assert_names("step") { Allocator.bucketizer(min: 1, max: 9, step: 0) { @pool } }
    assert_names("step") { Allocator.bucketizer(min: 1, max: GIB, step: 1) { @pool } }
    assert_names("min", "max") { Allocator.bucketizer(min: 9, max: 8, step: 1) { @pool } }
    assert_names("block") { Allocator.bucketizer(min: 1, max: 8, step: 1) }
    assert_names("min", "max") { Allocator.fixed(@pool, min: 9, max: 8, keep: 1) }
    assert_names("max") { Allocator.fixed(@pool, min: 0, max: 0, keep: 1) }
    assert_names("max") { Allocator.fixed(Allocator.fixed(@pool, min: 1, max: 2, keep: 1), min: 1, max: 3, keep: 1) }
    assert_names("keep") { Allocator.fixed(@pool, min: 1, max: 8, keep: -1) }
    assert_names("max_bytes") { Allocator.tree(@pool, max_bytes: -1, threshold: 0) }
    [-0.1, 2, Float::NAN].each do |threshold|
      assert_names("threshold") { Allocator.tree(@pool, max_bytes: 1, threshold:) }
    end
    assert_names("kind", "shared") { Allocator.direct(:shared) }
    assert_names("kind", "shared") { CumoPool::Pool.new(kind: :shared) }
    assert_names("initial_size") { CumoPool::Pool.new(kind: :host, initial_size: MIB, limit: KIB) }
    assert_names("device") { CumoPool::Pool.new(kind: :host, device: 0) }
    assert_names("size") { CumoPool::StreamPool.new(0) }
  end

  def test_bad_types_raise_errors_that_name_the_argument
    {
      "upstream" => -> { Allocator.fixed(:host, min: 1, max: 2, keep: 1) },
      "threshold" => -> { Allocator.tree(@pool, max_bytes: 1, threshold: "half") },
      "the block's value" => -> { Allocator.bucketizer(min: 1, max: 2, step: 1) { nil } },
      "large" => -> { Allocator.segregator(1, small: @pool, large: nil) },
      "secondary" => -> { Allocator.fallback(@pool, CumoPool) },
      "name" => -> { Allocator.stats(@pool, name: nil) },
      "kind" => -> { Allocator.direct("host") },
      "stream" => -> { @pool.allocate(1, stream: "main") },
      "buffer" => -> { @pool.owns?(0) }
    }.each { |name, call| assert_match(/\A#{name} must be/, assert_raises(TypeError, &call).message) }
  end

  def test_an_absent_device_is_named
    in_child(<<~RUBY)
      [-> { CumoPool::Pool.new(kind: :device, device: 2) }, -> { CumoPool::Allocator.direct(:pinned, device: 2) },
       -> { CumoPool::Stream.new(device: 2) }, -> { CumoPool::StreamPool.new(1, device: 2) }].each do |call|
        assert_match(/device 2 does not exist/, assert_raises(ArgumentError, &call).message)
      end
      stream = CumoPool::Stream.new(device: 1)
      error = assert_raises(ArgumentError) { CumoPool::Pool.new(kind: :device, device: 0).allocate(1, stream:) }
      assert_match(/stream is on device 1/, error.message)
    RUBY
  end

  def test_cuda_memory_and_streams_without_a_gpu_are_a_clear_error
    in_child(<<~RUBY, driver: :none)
      [-> { CumoPool::Pool.new(kind: :device) }, -> { CumoPool::Pool.new(kind: :pinned, limit: "1%") },
       -> { CumoPool::Allocator.direct(:managed) }, -> { CumoPool::Stream.new }].each do |call|
        assert_match(/no GPU/, assert_raises(CumoPool::NoDeviceError, &call).message)
      end
    RUBY
  end

  private

  def upstream(counter) = @upstream.stats.fetch(counter)

  def assert_names(*words, &)
    message = assert_raises(ArgumentError, &).message
    words.each { assert_includes message, _1 }
  end
end
