# frozen_string_literal: true

module Robustness
  # What the gem takes the driver to answer, as tests for both the fake and a card.
  module DriverAnswers
    QUESTIONS = File.join(__dir__, "questions.rb")

    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    INVALID_CONTEXT = 201
    NOT_READY = 600
    DESTROYED = 709
    IMPLICIT = 906
    # The gem is right either way. The fake gives the harder answer.
    EITHER = [true, false].freeze
    # Of a call during a capture.
    HARMLESS = "works, survives"
    HARMFUL = "fails, breaks"
    DURING_A_CAPTURE = {
      strict_allocate: HARMFUL, allocate: HARMLESS, free: HARMLESS, measure: HARMLESS, register: HARMLESS,
      query_event: HARMLESS, ask_stream: HARMLESS, ask_null: HARMLESS, context_id: HARMLESS, wait_null: HARMLESS,
      stream_id: [HARMFUL, HARMLESS, "fails, survives"], wait_context: HARMFUL
    }.freeze

    # By method of Questions. An Array lists answers that the gem handles alike.
    EXPECTED = {
      out_of_memory: { too_large: OUT_OF_MEMORY, absurd: OUT_OF_MEMORY, synchronize_afterwards: 0,
                       kernel_afterwards: true, aligned: true },
      dead_pointer: { interior: INVALID_VALUE, first: 0, second: INVALID_VALUE, synchronize_afterwards: 0,
                      address_comes_back: EITHER },
      no_context: { get_current: 0, current: 0, id: INVALID_CONTEXT, device: INVALID_CONTEXT,
                    allocate: INVALID_CONTEXT, synchronize: INVALID_CONTEXT, pop: INVALID_CONTEXT, pushed: 0,
                    current_after_pop: 0 },
      events: { never_recorded: 0, record_context: 0, pending: NOT_READY, context_pending: NOT_READY,
                pending_without_stream: NOT_READY, wait: 0, done: 0 },
      ids: { stream_handle_comes_back: EITHER, stream_ids_differ: true, per_thread_ids_differ: true,
             stream_id_without_context: 0, stream_context_without_context: 0, context_handle_comes_back: EITHER,
             stream_capture_without_context: 0, context_ids_differ: true, null_names_the_current_context: true },
      destroyed_and_current: { still_current: true, id: DESTROYED, device: 0, allocate: DESTROYED,
                               synchronize: DESTROYED, another_pushed: 0, push_and_pop: 0 },
      destroyed_memory: { popped: true, free: INVALID_VALUE, address_comes_back: EITHER },
      reset: { register: 0, id_by_handle: DESTROYED, id: DESTROYED, allocate: DESTROYED, same_handle: true,
               new_id: true, allocate_after_retain: 0, witness: INVALID_VALUE },
      unstarted: { bind: 0, current: true, id: DESTROYED, device: [0, DESTROYED], allocate: DESTROYED,
                   synchronize: DESTROYED, register: DESTROYED, same_handle: true, allocate_after_retain: 0 },
      free_waits: { device_before: NOT_READY, device_after: 0, pinned_before: NOT_READY, pinned_after: 0 },
      capture: DURING_A_CAPTURE,
      blocking_capture: { **DURING_A_CAPTURE, ask_null: "fails, survives", ask_null_status: IMPLICIT,
                                              wait_null: HARMFUL, free: [HARMLESS, HARMFUL] },
      witness: { register: 0, own_context: 0, no_context: 0, other_context: 0, destroyed_no_context: INVALID_VALUE,
                 destroyed_other_context: INVALID_VALUE },
      forked: { init: NOT_INITIALIZED, allocate: NOT_INITIALIZED, parent_intact: true },
      error_texts: { memory_status: 0, memory_text: "out of memory", context_status: 0,
                     context_text: "context is destroyed", unknown_status: INVALID_VALUE, unknown_text: nil }
    }.freeze

    EXPECTED.each do |topic, expected|
      define_method("test_answers_about_#{topic}") do
        answers, result = answers_about(topic)
        wrong = expected.reject { |name, allowed| [allowed].flatten.map(&:inspect).include?(answers[name]) }
        lines = wrong.map { |name, allowed| "#{name}: #{answers.fetch(name, "no answer")}, not #{allowed.inspect}" }
        assert wrong.empty? && result.status.success?,
               [*lines, "all answers: #{answers}", result.status, *result.stderr.scrub.lines.first(8)].join("\n")
      end
    end

    # NVIDIA leaves this undefined, so even a crash is a fair answer: the gem asks a witness instead.
    # Where it has none, it needs the dead handle not to pass for a live one.
    def test_a_destroyed_handle_does_not_pass_for_a_live_one
      answers, result = answers_about(:destroyed_handle)
      assert result.status.signaled? || answers.key?(:push), result.stderr
      refute_equal "0", answers[:id], answers
    end

    def test_the_gem_reports_a_destroyed_context_and_carries_on
      in_child(<<~RUBY)
        pool = CumoPool::Pool.new(kind: :device)
        context = driver.create_context
        buffer, spare = Array.new(2) { pool.allocate(MIB) }
        Thread.new { buffer.write("from a thread with no context") }.join
        assert_equal "from", buffer.read(0, 4)
        driver.destroy_context(context)
        2.times { driver.destroy_context(driver.create_context) }

        assert_match(/destroyed/, assert_raises(Cumo::CUDA::RuntimeError) { buffer.read }.message)
        fresh = pool.allocate(MIB).write("new")
        assert_raises(Cumo::CUDA::RuntimeError) { spare.zero }
        [buffer, spare].each(&:free)
        assert_match(/destroyed/, assert_raises(Cumo::CUDA::RuntimeError) { pool.free_all_blocks }.message)
        assert_equal "new", fresh.read(0, 3)
        check_invariants
      RUBY
    end

    def test_the_gem_carries_on_after_a_reset_of_the_device
      in_child(<<~RUBY)
        pool = CumoPool::Pool.new(kind: :device)
        buffer = pool.allocate(MIB)
        driver.call(:cuDevicePrimaryCtxReset_v2, 0)
        assert_match(/destroyed/, assert_raises(Cumo::CUDA::RuntimeError) { buffer.read }.message)
        assert_equal "new", pool.allocate(MIB).write("new").read(0, 3)
        assert_raises(Cumo::CUDA::RuntimeError) { buffer.write("stale") }
      RUBY
    end

    { was_reset: "driver.use_device(0); driver.call(:cuDevicePrimaryCtxReset_v2, 0)",
      is_not_started: "handle = driver.primary_context; driver.call(:cuDevicePrimaryCtxRelease_v2, 0); " \
                      "driver.call(:cuCtxSetCurrent, handle)" }.each do |state, setup|
      define_method("test_the_gem_starts_a_current_primary_context_that_#{state}") do
        (default_driver == :real ? %i[real] : %i[fake cuda11]).each do |driver|
          in_child(<<~RUBY, driver:)
            #{setup}
            assert_equal "new", CumoPool::Pool.new(kind: :device).allocate(MIB).write("new").read(0, 3)
            assert_equal 0, driver.status(:cuCtxSynchronize)
          RUBY
        end
      end
    end

    def test_the_gem_refuses_device_memory_in_a_forked_child
      in_child(<<~RUBY)
        pool = CumoPool::Pool.new(kind: :device)
        buffer = pool.allocate(KIB).write("parent")
        Process.wait(fork do
          refused = [-> { pool.allocate(KIB) }, -> { buffer.read }].map { _1.call rescue $!.message }
          buffer.free
          exit!(refused.all?(/fork/))
        end)
        assert_predicate $?, :success?
        assert_equal "parent", buffer.read(0, 6)
      RUBY
    end

    private

    def answers_about(topic)
      result = run_command(RbConfig.ruby, QUESTIONS, topic.name, timeout: 60)
      puts "\n#{topic}: #{result.stdout.split("\n").join(" ")}" if default_driver == :real
      [result.stdout.scan(/^(\w+)=(.*)$/).to_h.transform_keys(&:to_sym), result]
    end
  end
end
