# frozen_string_literal: true

require_relative "../test_helper"

# The pool decides when Ruby collects.
class PacingTest < CumoPoolTest
  parallelize_me!

  COLLECTIONS = "CumoPool.stats.values_at(:minor_collections, :major_collections).sum"

  # Allocates so much that the pacer collects all the time, and gives up only if an interrupt is lost.
  CHURN = <<~RUBY.gsub("\n", "; ")
    def churn
      give_up = Process.clock_gettime(Process::CLOCK_MONOTONIC) + 20
      cumo_array(128 * MIB) while Process.clock_gettime(Process::CLOCK_MONOTONIC) < give_up
      :lost
    end
    def churning
      started = Queue.new
      Thread.new { yield started }.tap { started.pop }
    end
  RUBY

  def test_garbage_grows_the_pool_by_little
    in_child(<<~RUBY, cumo: true)
      1024.times { cumo_array(MIB) }
      assert_operator memory_pool.total_bytes, :<, 256 * MIB
      assert_operator CumoPool.stats[:minor_collections], :>, 0
      assert_operator CumoPool.stats[:collection_seconds], :>, 0
    RUBY
  end

  def test_it_collects_less_often_than_ruby_would
    code = "before = GC.count; 2000.times { cumo_array(4 * MIB) }; [GC.count - before, #{COLLECTIONS}]"
    paced, = in_child(code, cumo: true)
    unpaced, asked = in_child(code, cumo: true, env: { CUMO_MEMORY_POOL_GC: "off" })
    assert_equal 0, asked
    assert_operator paced * 2, :<, unpaced
  end

  def test_ruby_hears_of_arrays_only_while_the_pool_does_not_pace
    code = "GC.disable; before = GC.stat(:malloc_increase_bytes); kept = cumo_array(8 * MIB); " \
           "GC.stat(:malloc_increase_bytes) - before > 4 * MIB"
    refute in_child(code, cumo: true)
    assert in_child(code, cumo: true, env: { CUMO_MEMORY_POOL_GC: "off" })
    assert in_child(code, cumo: true, env: { CUMO_MEMORY_POOL: "OFF" })
  end

  def test_dropped_buffers_are_collected_when_the_pool_does_not_pace
    [{ CUMO_MEMORY_POOL_GC: "off" }, { CUMO_MEMORY_POOL: "OFF" }].each do |env|
      assert_operator in_child("1000.times { CumoPool.allocate(4 * MIB) }; driver.peak_bytes", env:), :<, GIB
    end
  end

  def test_gc_disable_is_honoured_until_memory_runs_out
    in_child(<<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "1GiB" })
      GC.disable
      before = GC.count
      100.times { cumo_array(10 * MIB) }
      assert_equal before, GC.count
      100.times { cumo_array(10 * MIB) }
      assert GC.enable, "the GC was left enabled"
    RUBY
  end

  def test_old_garbage_is_found_by_a_major_collection
    in_child(<<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "1GiB" })
      garbage do
        aged = Array.new(9) { cumo_array(100 * MIB) }
        4.times { GC.start }
        aged.clear
      end
      assert_equal 900 * MIB, cumo_array(900 * MIB).size
    RUBY
  end

  def test_no_timeout_is_lost
    in_child(CHURN + <<~RUBY, cumo: true, features: %w[timeout cumo cumo_pool])
      15.times { assert_raises(Timeout::Error) { Timeout.timeout(0.001) { churn } } }
      assert_operator #{COLLECTIONS}, :>, 15
    RUBY
  end

  def test_no_thread_raise_is_lost
    in_child(CHURN + <<~RUBY, cumo: true)
      15.times do
        thread = churning do |started|
          started << true
          churn
        rescue IOError
          :delivered
        end
        thread.raise(IOError)
        assert_equal :delivered, thread.value
      end
      assert_operator #{COLLECTIONS}, :>, 15
    RUBY
  end

  def test_no_thread_kill_is_lost
    in_child(CHURN + <<~RUBY, cumo: true)
      15.times { assert_nil churning { |started| started << true and churn }.kill.value }
      assert_operator #{COLLECTIONS}, :>, 15
    RUBY
  end

  def test_no_interrupt_is_lost_while_running_out_of_memory
    in_child(<<~RUBY, cumo: true, features: %w[timeout cumo cumo_pool])
      10.times do
        assert_raises(Timeout::Error) do
          Timeout.timeout(0.001) do
            5000.times do
              cumo_array(2**41)
            rescue Cumo::CUDA::OutOfMemoryError
              next
            end
          end
        end
      end
    RUBY
  end
end
