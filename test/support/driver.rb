# frozen_string_literal: true

require "fiddle"

module TestSupport
  # A test's own line to libcuda, beside the gem's. It works alike on a card and on the fake.
  # Handles and addresses are Integers; a stream may also be nil or an object with #handle.
  # Calls release the GVL. Those that need a context bind device 0's primary one if the thread has none.
  class Driver
    # A driver call that did not succeed.
    class Error < StandardError
      attr_reader :status

      def initialize(function, status)
        super("#{function} returned #{status}")
        @status = status
      end
    end

    WORD = Fiddle::TYPE_UINTPTR_T
    # Small enough that every block of a launch runs at once on any card, so a delay is paid once.
    GRID = [16, 1, 1, 256, 1, 1].freeze

    def initialize
      @library = Fiddle::Handle.new("libcuda.so.1", Fiddle::RTLD_NOW)
      @kernels = {}
    end

    def fake? = false
    def exports?(function) = !address_of(function).nil?

    # Calls any driver function and returns its status. Arguments are Integers or Fiddle::Pointers.
    def status(function, *arguments)
      Fiddle::Function.new(@library[function.to_s], [WORD] * arguments.size, Fiddle::TYPE_INT)
                      .call(*arguments.map(&:to_i))
    end

    # Like #status, but raises on failure, and initialises the driver first.
    def call(function, *arguments)
      status(:cuInit, 0)
      result = status(function, *arguments)
      raise Error.new(function, result) unless result.zero?
    end

    # Like #call, for a function whose first argument receives its result.
    def fetch(function, *arguments) = output { call(function, _1, *arguments) }

    def device_count = fetch(:cuDeviceGetCount)
    def current_device = fetch(:cuCtxGetDevice)
    def current_context = fetch(:cuCtxGetCurrent)
    def primary_context(device = 0) = fetch(:cuDevicePrimaryCtxRetain, device)
    # Makes a context and pushes it on this thread.
    def create_context(device = 0) = fetch(:cuCtxCreate_v2, 0, device)
    def destroy_context(context) = call(:cuCtxDestroy_v2, context)
    # What cudaSetDevice does.
    def use_device(device) = call(:cuCtxSetCurrent, primary_context(device))

    def with_context(context)
      call(:cuCtxPushCurrent_v2, context)
      begin
        yield
      ensure
        fetch(:cuCtxPopCurrent_v2)
      end
    end

    def free_memory = bound { output { |free| output { |total| call(:cuMemGetInfo_v2, free, total) } } }
    def total_memory(device = 0) = fetch(:cuDeviceTotalMem_v2, device)
    # Plain device memory that is not the gem's.
    def allocate(bytes) = bound { fetch(:cuMemAlloc_v2, bytes) }
    def free(address) = bound { call(:cuMemFree_v2, address) }

    def create_stream(blocking: false) = bound { fetch(:cuStreamCreate, blocking ? 0 : 1) }
    def destroy_stream(stream) = call(:cuStreamDestroy_v2, handle(stream))

    # Waits for one stream, or with no argument for the current context.
    def synchronize(stream = nil)
      bound { stream ? call(:cuStreamSynchronize, handle(stream)) : call(:cuCtxSynchronize) }
    end

    # Captures the stream during the block, in the mode that forbids most. Returns whether the capture survived.
    def capture(stream)
      call(:cuStreamBeginCapture_v2, handle(stream), 0)
      begin
        yield
      ensure
        graph = output { status(:cuStreamEndCapture, handle(stream), _1) }
        call(:cuGraphDestroy, graph) unless graph.zero?
      end
      !graph.zero?
    end

    # Queues a kernel that sets each byte.
    def fill(address, bytes, value, stream: nil) = launch("fill", stream, address, bytes, value)

    # Queues a kernel that waits before it copies.
    def slow_copy(to, from, bytes, stream: nil, seconds: 0.05)
      launch("slow_copy", stream, to, from, bytes, (seconds * 1e9).to_i)
    end

    # Copies memory of any CUDA kind to a String, in the stream's order.
    def read(address, bytes, stream: nil)
      host = Fiddle::Pointer.malloc([bytes, 1].max, Fiddle::RUBY_FREE)
      copy(host, address, bytes, stream)
      host.to_str(bytes)
    end

    def write(address, string, stream: nil) = copy(address, pointer_to(string), string.bytesize, stream)

    # A kernel's first launch in a context loads it, which may wait for the card. A test of
    # ordering calls this beforehand.
    def load_kernels = %w[fill slow_copy].each { |name| bound { kernel(name) } }

    private

    def address_of(function)
      @library[function.to_s]
    rescue Fiddle::DLError
      nil
    end

    def handle(stream) = stream.respond_to?(:handle) ? stream.handle : stream.to_i

    def bound
      use_device(0) if current_context.zero?
      yield
    end

    # Outside Ruby's heap, which may be compacted while a call runs without the GVL.
    def pointer_to(string)
      bytes = "#{string.b}\0"
      Fiddle::Pointer.malloc(bytes.bytesize, Fiddle::RUBY_FREE).tap { _1[0, bytes.bytesize] = bytes }
    end

    def words(values) = pointer_to(values.map(&:to_i).pack("Q*"))

    def output
      cell = words([0])
      yield cell
      cell.to_str(8).unpack1("Q")
    end

    def copy(to, from, bytes, stream)
      bound { call(:cuMemcpyAsync, to, from, bytes, handle(stream)) }
      call(:cuStreamSynchronize, handle(stream))
    end

    def kernel(name)
      context = exports?(:cuCtxGetId) ? output { call(:cuCtxGetId, 0, _1) } : current_context
      @kernels[[context, name]] ||= begin
        image = fetch(:cuModuleLoadData, pointer_to(File.read(File.join(__dir__, "kernels.ptx"))))
        fetch(:cuModuleGetFunction, image, pointer_to(name))
      end
    end

    def launch(name, stream, *parameters)
      values = words(parameters)
      addresses = words(parameters.each_index.map { values.to_i + (8 * _1) })
      bound { call(:cuLaunchKernel, kernel(name), *GRID, 0, handle(stream), addresses, 0) }
    end
  end
end
