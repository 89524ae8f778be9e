# frozen_string_literal: true

# The classes that Cumo 0.14.1 has and 0.5.9 lacks.
module Cumo
  module CUDA
    # The finalizer empties the pool first and does not wait. #destroy forgets the handle last.
    class Stream
      def self.ending(handle)
        proc do
          MemoryPool.free_all_blocks(handle) rescue nil # rubocop:disable Style/RescueModifier
          Runtime.cudaStreamDestroy(handle) rescue nil # rubocop:disable Style/RescueModifier
        end
      end

      def initialize(non_blocking: false)
        @handle = Runtime.cudaStreamCreateWithFlags(non_blocking ? 1 : 0)
        ObjectSpace.define_finalizer(self, Stream.ending(@handle))
      end

      def handle = @handle || raise(ArgumentError, "the stream is destroyed")
      def use = tap { Runtime.current_stream = handle }
      def synchronize = tap { Runtime.cudaStreamSynchronize(handle) }

      def with
        Runtime.order(outer = Runtime.current_stream, handle)
        yield use
      ensure
        Runtime.current_stream = outer
        synchronize
      end

      def destroy
        return unless @handle

        Runtime.cudaStreamDestroy(synchronize.handle)
        MemoryPool.free_all_blocks(@handle)
        ObjectSpace.undefine_finalizer(self)
        @handle = nil
      end
    end

    # A copy keeps its array until something has waited for it.
    class PinnedMemory
      attr_reader :bytesize

      def self.ending(address) = proc { Runtime.cudaFreeHost(address) }
      def self.from_binary(bytes) = new(bytes.bytesize).write(bytes)

      def initialize(bytesize)
        @address = Runtime.cudaHostAlloc(@bytesize = bytesize)
        ObjectSpace.define_finalizer(self, PinnedMemory.ending(@address))
      end

      def read = Runtime.pinned_read(synchronize && @address, bytesize)
      def write(bytes) = tap { Runtime.pinned_write(synchronize && @address, bytes) }

      def synchronize
        Runtime.cudaStreamSynchronize(@copying.last) if @copying
        @copying = nil
        self
      end

      def copy(way, array, stream)
        synchronize
        @copying = [array, stream&.handle || Runtime.current_stream]
        Runtime.public_send(way, @address, *@copying)
      end
    end

    # The one kernel copies its second operand to its first.
    class Function
      def launch(operands, stream: nil) = Runtime.launch_copy(*operands, stream&.handle || Runtime.current_stream)
    end
  end

  class NArray
    def set(pinned, stream: nil) = tap { pinned.copy(:copy_in, self, stream) }
    def get(pinned, stream: nil) = pinned.tap { pinned.copy(:copy_out, self, stream) }
  end
end
