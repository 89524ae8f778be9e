# frozen_string_literal: true

require_relative "../test_helper"

# Cumo::CUDA::MemoryPool's eight methods and its switch, with no Cumo loaded.
class MemoryPoolTest < CumoPoolTest
  parallelize_me!

  def test_both_errors_descend_directly_from_standard_error
    assert_equal [StandardError] * 2, [Cumo::CUDA::OutOfMemoryError, Cumo::CUDA::RuntimeError].map(&:superclass)
  end

  def test_enable_and_disable_return_the_previous_state
    states = in_child("%i[enabled? disable disable enabled? enable enable enabled?].map { memory_pool.send(_1) }")
    assert_equal [true, true, false, false, false, true, true], states
  end

  { false => %w[OFF off 0 NO No false FALSE], true => ["ON", "on", "1", "YES", "yes", "true", "True", ""] }
    .each do |state, values|
    define_method("test_the_variable_turns_the_pool_#{state ? "on" : "off"}") do
      values.each { assert_equal state, in_child("memory_pool.enabled?", env: { CUMO_MEMORY_POOL: _1 }), _1 }
    end
  end

  def test_an_unknown_value_warns_once_and_leaves_the_pool_on
    assert in_child("CumoPool.allocate(1); memory_pool.enabled?",
                    env: { CUMO_MEMORY_POOL: "maybe" }, stderr: /\A.*CUMO_MEMORY_POOL.*maybe.*\n\z/)
  end

  %i[fake cuda11 host].each do |driver|
    define_method("test_blocks_round_split_and_merge_on_#{driver}") do
      in_child(<<~RUBY, driver:)
        assert_equal [0, 0, 0, 0], counters.values
        whole = CumoPool.allocate(8 * KIB - 511)
        start = whole.address
        assert_equal [8 * KIB, 0, 8 * KIB, 0], counters.values
        whole.free
        assert_equal [0, 8 * KIB, 8 * KIB, 1], counters.values

        parts = Array.new(4) { CumoPool.allocate(2 * KIB) }
        assert_equal [0, 2, 4, 6].map { start + _1 * KIB }, parts.map(&:address).sort
        parts.sort_by(&:address).values_at(0, 2).each(&:free)
        assert_equal [4 * KIB, 4 * KIB, 8 * KIB, 2], counters.values
        parts.each(&:free)
        assert_equal [0, 8 * KIB, 8 * KIB, 1], counters.values

        assert_nil memory_pool.free_all_blocks
        assert_equal [0, 0, 0, 0], counters.values
        assert_equal 0, CumoPool.stats[:reserved_bytes]
      RUBY
    end
  end

  def test_total_bytes_counts_what_was_cut_and_not_the_segment
    in_child(<<~RUBY)
      kept = Array.new(100) { CumoPool.allocate(KIB) }
      assert_equal 100 * KIB, memory_pool.total_bytes
      assert_operator CumoPool.stats[:reserved_bytes], :>, MIB
    RUBY
  end

  def test_after_free_all_blocks_total_bytes_counts_a_temporary_that_goes_between_live_blocks
    in_child(<<~RUBY)
      kept = [512, 256 * KIB].product([*0..5]).map { |bytes, _| CumoPool.allocate(bytes) }
      kept.each_slice(2) { _1.first.free }
      [512, 256 * KIB, 4 * KIB].each do |bytes|
        memory_pool.free_all_blocks
        before = counters
        assert_equal [before[:used_bytes], 0, 0], before.values_at(:total_bytes, :free_bytes, :n_free_blocks)
        3.times { CumoPool.allocate(bytes).free }
        assert_equal before[:total_bytes] + bytes, memory_pool.total_bytes
      end
      check_invariants
    RUBY
  end

  def test_the_closest_cached_block_is_used_first
    in_child(<<~RUBY)
      large, _fence, close, _second_fence = [64, 1, 9, 1].map { CumoPool.allocate(_1 * KIB) }
      address = close.address
      [close, large].each(&:free)
      assert_equal address, CumoPool.allocate(8 * KIB).address
    RUBY
  end

  def test_a_repeated_workload_takes_no_more_from_the_driver
    in_child(<<~RUBY)
      work = -> { [1, 700, 40_000, 3 * MIB, 100 * MIB, 5000].map { CumoPool.allocate(_1) }.each(&:free) }
      2.times { work.call }
      driver.reset_calls
      50.times { work.call }
      assert_equal [0, 0], [driver.calls(:cuMemAllocManaged), driver.calls(:cuMemFree_v2)]
    RUBY
  end

  def test_free_all_blocks_keeps_live_blocks
    in_child(<<~RUBY)
      kept = CumoPool.allocate(KIB)
      kept.write("kept")
      CumoPool.allocate(200 * MIB).free
      memory_pool.free_all_blocks
      assert_equal [KIB, 0, KIB, 0], counters.values
      assert_equal [1, "kept"], [driver.live[:allocations], kept.read(0, 4)]
    RUBY
  end

  def test_each_stream_has_its_own_arena
    in_child(<<~RUBY)
      first, second = Array.new(2) { driver.create_stream }
      addresses = [first, second, first].map do |stream|
        CumoPool.allocate(MIB, stream:).then { |buffer| buffer.address.tap { buffer.free } }
      end
      refute_equal addresses[0], addresses[1]
      assert_equal addresses[0], addresses[2]

      memory_pool.free_all_blocks(first)
      assert_equal [false, true], addresses.first(2).map { !driver.allocation(_1).nil? }
      assert_equal MIB, memory_pool.free_bytes
    RUBY
  end

  def test_the_counters_and_free_all_blocks_are_for_the_current_device
    in_child(<<~RUBY)
      driver.use_device(0)
      CumoPool.allocate(MIB).free
      driver.use_device(1)
      assert_equal [0, 0, 0, 0], counters.values
      kept = CumoPool.allocate(2 * MIB)
      assert_equal [1, 2 * MIB], [driver.allocation(kept.address).device, memory_pool.used_bytes]
      memory_pool.free_all_blocks
      driver.use_device(0)
      assert_equal [0, MIB, MIB, 1], counters.values
    RUBY
  end

  def test_with_the_pool_off_each_allocation_is_the_drivers_and_is_not_counted
    in_child(<<~RUBY, env: { CUMO_MEMORY_POOL: "OFF" })
      buffers = Array.new(3) { CumoPool.allocate(1024) }
      buffers.each { assert_equal [_1.address, 1024, :managed], driver.allocation(_1.address).to_a.first(3) }
      assert_equal [0, 0, 0, 0], counters.values
      buffers.each(&:free)
      assert_equal 0, driver.live[:allocations]
    RUBY
  end

  def test_a_refusal_by_the_driver_releases_the_cache_and_retries
    in_child(<<~RUBY)
      CumoPool.allocate(100 * MIB).free
      driver.inject(:cuMemAllocManaged, error: :out_of_memory)
      kept = CumoPool.allocate(200 * MIB)
      assert_equal [1, 200 * MIB], [driver.faults_fired, driver.held_bytes]
    RUBY
  end

  def test_a_lasting_refusal_raises_only_after_a_full_collection
    in_child(<<~RUBY)
      majors = GC.stat(:major_gc_count)
      driver.inject(:cuMemAllocManaged, error: :out_of_memory, for_good: true) do
        assert_raises(Cumo::CUDA::OutOfMemoryError) { CumoPool.allocate(MIB) }
      end
      assert_operator GC.stat(:major_gc_count), :>, majors
      assert_equal MIB, CumoPool.allocate(MIB).size
    RUBY
  end

  def test_any_other_driver_failure_is_a_runtime_error_that_names_it
    in_child(<<~RUBY)
      driver.inject(:cuMemAllocManaged, error: :illegal_address)
      assert_match(/illegal/i, assert_raises(Cumo::CUDA::RuntimeError) { CumoPool.allocate(MIB) }.message)
      assert_equal [0, 0, 0, 0], counters.values
    RUBY
  end

  def test_tiny_blocks_are_kept_apart_from_arrays
    in_child(<<~RUBY)
      tiny, array = [8, KIB].map { CumoPool.allocate(_1) }
      refute_equal driver.allocation(tiny.address).address, driver.allocation(array.address).address
    RUBY
  end

  def test_a_new_segment_is_prefetched_where_the_card_can
    code = "[driver.allocation(CumoPool.allocate(MIB).address).resident, driver.calls(:cuMemPrefetchAsync)]"
    assert_equal [true, 1], in_child(code)
    assert_equal [false, 0], in_child(code, driver: :no_concurrent_access)
  end
end
