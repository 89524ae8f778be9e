# frozen_string_literal: true

require_relative "driver"

module TestSupport
  # The Driver, with the controls that only the fake has. What a test does through it is neither
  # counted nor failed, so counts and injected errors are the gem's and the stand-in's alone.
  #
  # The fake has two devices of 16 GiB (FAKE_CUDA_DEVICES, FAKE_CUDA_CAPACITY_MIB). Queued work runs
  # only when something waits for it, so an event stays "not ready" until then. Managed memory may
  # exceed the capacity, and lowers the free memory only once prefetched or used by queued work.
  # A device address faults on the host.
  class FakeDriver < Driver
    Allocation = Struct.new(:address, :bytes, :kind, :device, :resident)

    KINDS = %i[managed device pinned].freeze
    MAX_ARGUMENTS = 11
    ERRORS = { invalid_value: 1, out_of_memory: 2, deinitialized: 4, illegal_address: 700, unknown: 999 }.freeze

    def fake? = true

    def status(function, *arguments)
      super(:fake_cuda_probe, @library[function.to_s], words(arguments.fill(0, arguments.size...MAX_ARGUMENTS)))
    end

    def set_capacity(bytes, device: 0) = control(:set_capacity, device, bytes)
    # Memory on the card that belongs to other processes.
    def set_taken(bytes, device: 0) = control(:set_taken, device, bytes)
    # Managed and device bytes that this process holds, and the most that it ever held.
    def held_bytes(device = 0) = control(:held, device)
    def peak_bytes(device = 0) = control(:peak, device)

    # The driver allocation that holds an address, or nil.
    def allocation(address)
      fields = words([0] * 5)
      return if control(:find, address, fields).zero?

      base, bytes, kind, device, resident = fields.to_str(40).unpack("Q*")
      Allocation.new(base, bytes, KINDS.fetch(kind), device, resident == 1)
    end

    # Counts of what was made and not destroyed, for leak checks.
    def live = %i[allocations streams events contexts].to_h { [_1, control(:live, pointer_to(_1.name))] }
    # Kernels, copies and fills that are queued and have not run.
    def pending = control(:live, pointer_to("work"))
    def context_depth = control(:context_depth)
    def complaints = Fiddle::Pointer.new(control(:complaints)).to_s.lines(chomp: true)

    # How often a function, by its exported name, or any function was called.
    def calls(function = nil) = control(:calls, pointer_to(function.to_s))
    def reset_calls = control(:reset_calls)

    def call_counts
      names = (0..).lazy.map { control(:called_function, _1) }.take_while(&:positive?)
      names.map { Fiddle::Pointer.new(_1).to_s.to_sym }.to_h { [_1, calls(_1)] }
    end

    # Fails the nth call from now of a function, or of any: once, or from then on. The failed call has
    # no effect. `error` is a key of ERRORS or any status. With a block, heals afterwards.
    def inject(function = nil, error: :unknown, nth: 1, for_good: false)
      raise ArgumentError, "the fake driver has no #{function}" if function && !exports?(function)

      status = error.is_a?(Symbol) ? ERRORS.fetch(error) : error
      accepted = control(:inject, pointer_to(function.to_s), nth, status, for_good ? 1 : 0)
      raise "too many injected errors" if accepted.zero?
      return unless block_given?

      begin
        yield
      ensure
        heal
      end
    end

    def heal = control(:heal)
    def faults_fired = control(:faults_fired)

    # Holds a stream's work back during the block: whoever waits for it blocks until the block ends.
    def stall(stream = nil)
      token = stall_for_good(stream)
      begin
        yield
      ensure
        control(:resume, token)
      end
    end

    def stall_for_good(stream = nil)
      token = bound { control(:stall, handle(stream)) }
      token.nonzero? or raise ArgumentError, "no such stream: #{stream.inspect}"
    end

    # Runs the queued work of every context, as if time had passed.
    def finish = control(:finish)
    # From now on every call answers CUDA_ERROR_DEINITIALIZED, as during exit.
    def unload = control(:unload)

    private

    def control(name, *arguments)
      Fiddle::Function.new(@library["fake_cuda_#{name}"], [WORD] * arguments.size, WORD).call(*arguments.map(&:to_i))
    end
  end
end
