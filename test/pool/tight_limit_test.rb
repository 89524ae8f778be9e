# frozen_string_literal: true

require_relative "../test_helper"
require_relative "../support/filling"

# Programs whose live data is close to the limit. The core's tests/simulator tries generated ones.
class TightLimitTest < CumoPoolTest
  parallelize_me!

  include TestSupport::Filling

  DRIVER_CALLS = "def driver_calls = CumoPool.stats.values_at(:driver_allocations, :driver_frees).sum; "

  # Large survivors may pin a third of the limit.
  { "300_kib" => [300 * KIB, 16 * MIB], "1500_kib" => [1500 * KIB, GIB + (32 * MIB)] }.each do |name, (survivor, most)|
    define_method("test_survivors_of_#{name}_between_large_blocks_leave_the_limit_usable") do
      limited(<<~RUBY, "3GiB")
        Array.new(16) { take(128 * MIB) }.each(&:free)
        large, kept = Array.new(16) { [take(128 * MIB - #{survivor} - 100 * KIB), take(#{survivor})] }.transpose
        large.each(&:free)
        CumoPool.trim
        assert_operator driver.held_bytes, :<=, #{most}
        take(2080 * MIB)
      RUBY
    end
  end

  { "200_kib" => 200 * KIB, "700_kib" => 700 * KIB }.each do |name, bytes|
    define_method("test_phases_of_#{name}_and_32_mib_trade_only_the_memory_that_must_change_hands") do
      limited(DRIVER_CALLS + <<~RUBY, 1800 * MIB)
        rounds = Array.new(10) do
          before = driver_calls
          Array.new(1000 * 1000 * KIB / #{bytes}) { take(#{bytes}) }.each(&:free)
          Array.new(30) { take(32 * MIB) }.each(&:free)
          driver_calls - before
        end
        assert_operator rounds.drop(1).max, :<=, 60, rounds.inspect
      RUBY
    end
  end

  def test_medium_survivors_between_large_temporaries_leave_the_limit_usable
    limited(<<~RUBY, "1GiB", cumo: true)
      kept = Array.new(30) do |step|
        Array.new(4) { take((100 + 3 * step) * MIB) }.each(&:free)
        take(3 * MIB)
      end
      take((GIB / 1.4).to_i - kept.sum(&:size))
    RUBY
  end

  def test_a_refusal_releases_only_what_the_request_needs_and_collects_nothing
    limited(<<~RUBY)
      Array.new(32) { take(32 * MIB) }.each(&:free)
      collections = GC.count
      take(60 * MIB)
      assert_equal [2, collections], [CumoPool.stats[:driver_frees], GC.count]
    RUBY
  end

  # Handing over the GVL would cost a time slice for each busy thread, and let those take the room.
  def test_an_array_that_trades_segments_lets_no_other_thread_run
    limited(<<~RUBY, cumo: true)
      turns = 0
      Thread.new { loop { (turns += 1) && Thread.pass } }
      passed = 40.times.count do |step|
        before = turns
        take((step.even? ? 1000 : 520) * MIB).free
        turns != before
      end
      assert_operator CumoPool.stats[:driver_frees], :>=, 20
      assert_operator passed, :<, 10
    RUBY
  end

  def test_a_program_that_lives_in_holes_does_not_collect_for_each_block
    limited(<<~RUBY, "64MiB")
      blocks, = fill(MIB / 2)
      blocks.each_slice(2) { _1.first.free }
      collections = GC.count
      kept = Array.new(200) { take(8) }
      assert_includes 1..4, GC.count - collections
    RUBY
  end

  def test_one_pools_need_to_scavenge_is_its_own_and_ends_with_trim
    limited(<<~RUBY)
      GC.disable
      full = -> { CumoPool::Pool.new(kind: :device, limit: 64 * MIB).then { |it| [it, Array.new(128) { it.allocate(MIB / 2) }] } }
      (first, kept), (second, also_kept) = full.call, full.call
      [kept, also_kept].each { |blocks| blocks.each_slice(2) { _1.first.free } }
      collects = ->(pool) { GC.count.then { |before| pool.allocate(8).free || GC.count > before } }
      tries = [first, first, second].map(&collects)
      CumoPool.trim
      assert_equal [true, false, true, true], [*tries, collects.call(first)]
    RUBY
  end

  def test_after_a_search_training_with_a_short_last_batch_fits_at_95_percent_without_trim
    limited(<<~RUBY, cumo: true)
      weights = [16, 4, 1].map { take(_1 * MIB) }
      step = lambda do |batch|
        tape = [64, 16, 32, 4].map { take(_1 * KIB * batch) }
        weights.map! { |old| take(old.size).tap { tape.pop } }
      end
      largest = (1..20_000).bsearch { |batch| !CumoPool.fits? { 2.times { step.call(batch + 1) } } }
      batch = largest * 95 / 100
      [37, 3, 81, 50, 93, 12].each { |last| [100, 100, 100, last].each { step.call(batch * _1 / 100) } }
      assert_operator largest * 116 * KIB, :>, 0.9 * GIB
    RUBY
  end

  def test_errors_are_counted_and_requests_that_a_collection_saved_are_not
    limited(<<~RUBY)
      GC.disable
      10.times { garbage { take(300 * MIB) } }
      assert_equal 0, CumoPool.stats[:out_of_memory_errors]
      2.times { assert_raises(Cumo::CUDA::OutOfMemoryError) { take(2 * GIB) } }
      assert_equal 2, CumoPool.stats[:out_of_memory_errors]
    RUBY
  end
end
