# frozen_string_literal: true

require_relative "../test_helper"

# The idle thread beside a busy card and the process's exit.
class IdleThreadTest < CumoPoolTest
  parallelize_me!

  ENVIRONMENT = { CUMO_MEMORY_POOL_IDLE: "0.1", CUMO_MEMORY_POOL_LIMIT: "1100MiB" }.freeze
  PRELUDE = <<~RUBY.tr("\n", ";")
    def job(from = CumoPool) = Array.new(16) { from.allocate(64 * MIB) }.each(&:free)
    def eventually = assert(6000.times.any? { yield || !sleep(0.01) })
    def busy(stream) = stream.tap { driver.fill(driver.allocate(KIB), KIB, 1, stream:) }
    def waits = %i[cuStreamSynchronize cuCtxSynchronize cuEventSynchronize cuMemFree_v2].sum { driver.calls(_1) }
  RUBY
  STREAMS = { null: "nil", blocking: "driver.create_stream(blocking: true)",
              non_blocking: "driver.create_stream" }.freeze

  STREAMS.each do |name, stream|
    { exit: ["exit 7", [7, nil]], sigterm: ["Process.kill(:TERM, $$); sleep", [nil, 15]] }.each do |how, (last, ending)|
      define_method("test_#{how}_does_not_wait_for_a_stalled_#{name}_stream") do
        result = run_ruby(PRELUDE + <<~RUBY, env: ENVIRONMENT, timeout: 60)
          driver.stall_for_good(busy(#{stream}))
          job
          eventually { driver.calls(:cuEventQuery) > 1 || waits.positive? }
          #{last}
        RUBY
        assert_equal ["", *ending], [result.stderr, result.status.exitstatus, result.status.termsig]
      end
    end
  end

  STREAMS.slice(:null, :blocking).each do |name, stream|
    define_method("test_it_does_not_wait_behind_a_#{name}_stream_and_frees_once_that_is_done") do
      in_child(PRELUDE + <<~RUBY, env: ENVIRONMENT)
        host = CumoPool::Pool.new(kind: :host)
        driver.stall(busy(#{stream})) do
          job
          eventually { driver.calls(:cuEventQuery) > 20 || waits.positive? }
          assert_equal [0, 1], [waits, driver.calls(:cuEventRecord)]
          Array.new(5) { host.allocate(64 * MIB) }.each(&:free)
          eventually { host.stats[:reserved_bytes] <= 256 * MIB }
        end
        eventually { driver.held_bytes <= 257 * MIB && driver.live[:events].zero? }
      RUBY
    end
  end

  def test_memory_goes_back_while_the_card_is_never_idle
    in_child(PRELUDE + <<~RUBY, env: ENVIRONMENT)
      address = driver.allocate(KIB)
      job
      eventually { driver.fill(address, KIB, 1) || driver.held_bytes <= 257 * MIB }
    RUBY
  end

  def test_a_segment_that_it_is_returning_does_not_make_a_request_fail
    in_child(PRELUDE + <<~RUBY, env: ENVIRONMENT)
      asker = driver.stall(busy(driver.create_stream)) do
        job
        eventually { driver.calls(:cuMemFree_v2).positive? }
        Thread.new { CumoPool.allocate(1090 * MIB) }.tap { assert_nil _1.join(0.1) }
      end
      assert_equal 1090 * MIB, asker.value.size
    RUBY
  end

  def test_after_trim_it_leaves_the_driver_alone_so_that_any_library_may_end_a_context
    in_child(PRELUDE + <<~RUBY, env: ENVIRONMENT)
      driver.stall(busy(nil)) { job && eventually { driver.calls(:cuEventQuery).positive? } }
      CumoPool.trim
      driver.reset_calls
      sleep 0.3
      assert_equal [{}, 0], [driver.call_counts, driver.live[:events]]
    RUBY
  end
end
