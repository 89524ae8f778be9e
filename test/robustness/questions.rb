# frozen_string_literal: true

require "fiddle"
require_relative "../support/helpers"

module Robustness
  # Provokes each answer of the driver that the gem relies on, in a process without the gem. Every
  # answer is printed at once, so a crash loses none. Only plain device memory is used.
  class Questions
    include TestSupport::Helpers

    PAGE = 64 * KIB
    MEMORY_TYPE = 2
    PORTABLE = 1
    NO_TIMING = 2
    PER_THREAD_STREAM = 2
    RELAXED = 2

    def initialize
      $stdout.sync = true
      @cell = Fiddle::Pointer.malloc(64, Fiddle::RUBY_FREE)
      driver.call(:cuInit, 0)
    end

    def out_of_memory
      driver.use_device(0)
      ask :too_large, :cuMemAlloc_v2, @cell, 2 * driver.total_memory
      ask :absurd, :cuMemAlloc_v2, @cell, 1 << 60
      ask :synchronize_afterwards, :cuCtxSynchronize
      address = driver.allocate(MIB)
      driver.fill(address, MIB, 7)
      tell :kernel_afterwards, driver.read(address, MIB).count("\7") == MIB
      tell :aligned, Array.new(8) { driver.allocate(512 * (_1 + 1)) }.all? { (_1 % 512).zero? }
    end

    def dead_pointer
      address = driver.allocate(4 * MIB)
      ask :interior, :cuMemFree_v2, address + 512
      ask :first, :cuMemFree_v2, address
      ask :second, :cuMemFree_v2, address
      ask :synchronize_afterwards, :cuCtxSynchronize
      tell :address_comes_back, driver.allocate(4 * MIB) == address
    end

    def no_context
      ask :get_current, :cuCtxGetCurrent, @cell
      tell :current, driver.current_context
      ask_in_current_context
      ask :pop, :cuCtxPopCurrent_v2, @cell
      driver.with_context(driver.primary_context) { ask :pushed, :cuCtxGetDevice, @cell }
      tell :current_after_pop, driver.current_context
    end

    def events
      stream = driver.create_stream
      driver.load_kernels
      from, to = Array.new(2) { driver.allocate(KIB) }
      event, whole = Array.new(2) { driver.fetch(:cuEventCreate, NO_TIMING) }
      ask :never_recorded, :cuEventQuery, event
      driver.slow_copy(to, from, KIB, stream:, seconds: 0.5)
      driver.call(:cuEventRecord, event, stream)
      ask :record_context, :cuCtxRecordEvent, driver.current_context, whole
      ask :pending, :cuEventQuery, event
      ask :context_pending, :cuEventQuery, whole
      driver.destroy_stream(stream)
      ask :pending_without_stream, :cuEventQuery, event
      ask :wait, :cuEventSynchronize, event
      ask :done, :cuEventQuery, event
    end

    def ids
      streams = Array.new(20) do
        stream = driver.create_stream
        [stream, id(:cuStreamGetId, stream)].tap { driver.destroy_stream(stream) }
      end
      tell :stream_handle_comes_back, streams.uniq(&:first).size < 20
      tell :stream_ids_differ, streams.uniq(&:last).size == 20
      primary = driver.current_context
      per_thread = Thread.new { driver.with_context(primary) { id(:cuStreamGetId, PER_THREAD_STREAM) } }.value
      tell :per_thread_ids_differ, per_thread != id(:cuStreamGetId, PER_THREAD_STREAM)
      stream = driver.create_stream
      Thread.new { ask_of_stream(stream) }.join
      context_ids
    end

    def destroyed_and_current
      context = driver.create_context
      Thread.new { driver.destroy_context(context) }.join
      tell :still_current, driver.current_context == context
      ask_in_current_context
      driver.with_context(driver.primary_context) { ask :another_pushed, :cuCtxGetDevice, @cell }
    rescue TestSupport::Driver::Error => e
      tell :push_and_pop, e.status
    else
      tell :push_and_pop, 0
    end

    def destroyed_memory
      driver.use_device(0)
      context = driver.create_context
      address = driver.allocate(4 * MIB)
      driver.destroy_context(context)
      tell :popped, driver.current_context == driver.primary_context
      ask :free, :cuMemFree_v2, address
      tell :address_comes_back, driver.allocate(4 * MIB) == address
    end

    def destroyed_handle
      context = driver.create_context
      driver.destroy_context(context)
      ask :id, :cuCtxGetId, context, @cell
      ask :push, :cuCtxPushCurrent_v2, context
    end

    def reset
      driver.use_device(0)
      handle = driver.current_context
      before = id(:cuCtxGetId, 0)
      page = register
      driver.call(:cuDevicePrimaryCtxReset_v2, 0)
      ask :id_by_handle, :cuCtxGetId, handle, @cell
      ask :id, :cuCtxGetId, 0, @cell
      ask :allocate, :cuMemAlloc_v2, @cell, KIB
      tell :same_handle, driver.primary_context == handle
      tell :new_id, id(:cuCtxGetId, 0) != before
      ask :allocate_after_retain, :cuMemAlloc_v2, @cell, KIB
      ask_of_page :witness, page
    end

    # As after cudaSetDevice in CUDA 11: the primary context is current, and nobody has started it.
    def unstarted
      handle = driver.primary_context
      driver.call(:cuDevicePrimaryCtxRelease_v2, 0)
      ask :bind, :cuCtxSetCurrent, handle
      tell :current, driver.current_context == handle
      ask_in_current_context
      ask :register, :cuMemHostRegister_v2, page, PAGE, PORTABLE
      tell :same_handle, driver.primary_context == handle
      ask :allocate_after_retain, :cuMemAlloc_v2, @cell, KIB
    end

    def free_waits
      stream = driver.create_stream
      driver.load_kernels
      kept = driver.allocate(KIB)
      pinned = driver.fetch(:cuMemHostAlloc, 4 * MIB, PORTABLE)
      { device: [:cuMemFree_v2, driver.allocate(4 * MIB)], pinned: [:cuMemFreeHost, pinned] }.each do |name, free|
        driver.slow_copy(kept, kept, KIB, stream:, seconds: 0.3)
        ask :"#{name}_before", :cuStreamQuery, stream
        relaxed { driver.call(*free) }
        ask :"#{name}_after", :cuStreamQuery, stream
      end
    end

    def capture = ask_during_captures(blocking: false)
    def blocking_capture = ask_during_captures(blocking: true)

    def witness
      context = driver.create_context
      page = register
      ask_of_page :own_context, page
      Thread.new { ask_of_page :no_context, page }.join
      driver.with_context(driver.primary_context) { ask_of_page :other_context, page }
      driver.destroy_context(context)
      ask_of_page :destroyed_no_context, page
      driver.use_device(0)
      ask_of_page :destroyed_other_context, page
    end

    def forked
      address = driver.allocate(KIB)
      driver.write(address, "parent")
      Process.wait(fork do
        ask :init, :cuInit, 0
        ask :allocate, :cuMemAlloc_v2, @cell, KIB
        exit!(0)
      end)
      tell :parent_intact, driver.read(address, 6) == "parent"
    end

    def error_texts
      { memory: 2, context: 709, unknown: 12_345 }.each do |name, code|
        @cell[0, 8] = [0].pack("Q")
        ask :"#{name}_status", :cuGetErrorString, code, @cell
        tell :"#{name}_text", @cell.ptr.null? ? nil : @cell.ptr.to_s
      end
    end

    private

    def tell(name, answer) = puts("#{name}=#{answer.inspect}")
    def ask(name, function, *arguments) = tell(name, driver.status(function, *arguments))
    def ask_of_page(name, page) = ask(name, :cuPointerGetAttribute, @cell, MEMORY_TYPE, page)
    def id(function, handle) = driver.call(function, handle, @cell).then { @cell.to_str(8).unpack1("Q") }

    def ask_in_current_context
      ask :id, :cuCtxGetId, 0, @cell
      ask :device, :cuCtxGetDevice, @cell
      ask :allocate, :cuMemAlloc_v2, @cell, KIB
      ask :synchronize, :cuCtxSynchronize
    end

    # Each call is made by another thread, during a capture of its own. The answer is its status, and whether
    # the capture survived.
    def ask_during_captures(blocking:)
      stream = driver.create_stream(blocking:)
      context = driver.current_context
      calls_during_a_capture(stream).each do |name, call|
        make = -> { driver.with_context(context) { driver.status(*call) } }
        status = nil
        survived = driver.capture(stream) do
          status = Thread.new { name == :strict_allocate ? make.call : relaxed(context, &make) }.value
        end
        tell name, "#{status.zero? ? "works" : "fails"}, #{survived ? "survives" : "breaks"}"
        tell :"#{name}_status", status
      end
    end

    def calls_during_a_capture(stream)
      event = driver.fetch(:cuEventCreate, NO_TIMING).tap { driver.call(:cuEventRecord, _1, 0) }
      { strict_allocate: [:cuMemAlloc_v2, @cell, KIB], allocate: [:cuMemAlloc_v2, @cell, 4 * MIB],
        free: [:cuMemFree_v2, driver.allocate(4 * MIB)], measure: [:cuMemGetInfo_v2, @cell, @cell + 8],
        register: [:cuMemHostRegister_v2, page, PAGE, PORTABLE], query_event: [:cuEventQuery, event],
        ask_stream: [:cuStreamIsCapturing, stream, @cell], ask_null: [:cuStreamIsCapturing, 0, @cell],
        stream_id: [:cuStreamGetId, stream, @cell], context_id: [:cuCtxGetId, 0, @cell],
        wait_null: [:cuStreamSynchronize, 0], wait_context: [:cuCtxSynchronize] }
    end

    def relaxed(context = driver.current_context)
      @cell[0, 4] = [RELAXED].pack("l")
      driver.with_context(context) { driver.call(:cuThreadExchangeStreamCaptureMode, @cell) }
      yield
    end

    def ask_of_stream(stream)
      ask :stream_capture_without_context, :cuStreamIsCapturing, stream, @cell
      ask :stream_id_without_context, :cuStreamGetId, stream, @cell
      ask :stream_context_without_context, :cuStreamGetCtx, stream, @cell
    end

    def context_ids
      contexts = Array.new(3) do
        context = driver.create_context
        [context, id(:cuCtxGetId, 0), id(:cuCtxGetId, context)].tap { driver.destroy_context(context) }
      end
      tell :context_handle_comes_back, contexts.uniq(&:first).size < 3
      tell :context_ids_differ, contexts.uniq(&:last).size == 3
      tell :null_names_the_current_context, (contexts.all? { |_, by_null, by_handle| by_null == by_handle })
    end

    def page = (Fiddle.malloc(2 * PAGE) + PAGE) / PAGE * PAGE
    def register = page.tap { ask :register, :cuMemHostRegister_v2, _1, PAGE, PORTABLE }
  end
end

Robustness::Questions.new.public_send(ARGV.fetch(0)) if $PROGRAM_NAME == __FILE__
