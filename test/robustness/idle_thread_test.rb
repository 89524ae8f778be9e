# frozen_string_literal: true

require_relative "../test_helper"

# The idle thread beside a busy card, the process's exit, and the end of a context.
class IdleThreadTest < CumoPoolTest
  parallelize_me!

  ENVIRONMENT = { CUMO_MEMORY_POOL_IDLE: "0.1", CUMO_MEMORY_POOL_LIMIT: "1100MiB" }.freeze
  PRELUDE = <<~RUBY.tr("\n", ";")
    def job(from = CumoPool) = Array.new(16) { from.allocate(64 * MIB) }.each(&:free)
    def eventually = assert(6000.times.any? { yield || !sleep(0.01) })
    def busy(stream) = stream.tap { driver.fill(driver.allocate(KIB), KIB, 1, stream:) }
    def swept = eventually { CumoPool.stats[:reserved_bytes] <= 256 * MIB }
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

  def test_segments_that_it_has_put_off_do_not_make_a_request_fail
    in_child(PRELUDE + <<~RUBY, env: ENVIRONMENT)
      asker = driver.stall(busy(nil)) do
        job
        swept
        Thread.new { CumoPool.allocate(GIB) }.tap { eventually { waits.positive? } }
      end
      assert_equal GIB, asker.value.size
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

  %w[destroy_context reset_primary reset_device].each do |ending|
    define_method("test_cumos_#{ending}_waits_for_a_free_in_progress") do
      in_child(PRELUDE + <<~RUBY, cumo: true, env: ENVIRONMENT)
        driver.use_device(0) unless #{ending == "destroy_context"}
        context = driver.current_context
        library = Fiddle::Handle.new($LOADED_FEATURES.grep(%r{/cumo.so\\z}).first)
        ending = Fiddle::Function.new(library["stand_in_#{ending}"], [Fiddle::TYPE_UINTPTR_T], Fiddle::TYPE_INT)
        ender = driver.stall(busy(driver.create_stream)) do
          job
          eventually { driver.calls(:cuMemFree_v2).positive? }
          Thread.new { ending.call(context) }.tap { _1.join(0.3) }
        end
        assert_equal 0, ender.value
        driver.use_device(0)
        assert_equal "new", CumoPool.allocate(GIB).write("new").read(0, 3)
      RUBY
    end
  end
end
