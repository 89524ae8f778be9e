# frozen_string_literal: true

require_relative "../test_helper"

# Data that dies old raises no gauge, and comes back all the same. Each child waits out the default times.
class DeadDataTest < CumoPoolTest
  parallelize_me!

  MODEL = "garbage { $model = Array.new(64) { cumo_array(64 * MIB) }; 4.times { GC.start } }; live = cumo_array(GIB); "

  WORK = {
    sleeping: "sleep 30",
    waiting_for_a_thread: "Thread.new { sleep 30 }.join",
    scopes: "300.times { CumoPool.scope { cumo_array(MIB) && nil } || sleep(0.1) }",
    freeing_by_hand: "300.times { cumo_array(MIB).free && sleep(0.1) }"
  }.freeze

  # They only sleep, so they run side by side.
  def test_a_dropped_model_goes_back_to_the_driver_within_30_seconds
    programs = WORK.transform_values { "#{MODEL}$model.clear; #{_1}" }
    programs[:dropped_with_no_new_object] = "#{MODEL}[15, 30].each { sleep(_1) && $model.clear }"
    programs[:after_running_out] = <<~RUBY.tr("\n", ";")
      live = cumo_array(GIB)
      Thread.new { (1..).each_with_object([]) { |_, all| all << cumo_array(100 * MIB) } rescue nil }.join
      sleep 30
    RUBY
    held = programs.transform_values do |program|
      Thread.new { in_child("#{program}; driver.held_bytes", cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "8GiB" }) }
    end
    held.each { |name, child| assert_operator child.value, :<=, GIB + (256 * MIB), name }
  end

  def test_an_idle_process_collects_once_and_neither_wakes_nor_shows_a_thread
    in_child(MODEL + <<~RUBY, cumo: true)
      collections, started = GC.count, Process.clock_gettime(Process::CLOCK_MONOTONIC)
      sleep 25
      assert_operator Process.clock_gettime(Process::CLOCK_MONOTONIC) - started, :>=, 25
      assert_equal [1, 1], [GC.count - collections, Thread.list.size]
    RUBY
  end

  def test_a_sleep_without_end_goes_on
    in_child(MODEL + <<~RUBY, cumo: true)
      Thread.new { sleep 12; Thread.main.raise(IOError) }
      assert_raises(IOError) { sleep }
      assert_predicate CumoPool.stats[:major_collections], :positive?
    RUBY
  end
end
