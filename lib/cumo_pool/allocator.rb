# frozen_string_literal: true

module CumoPool
  # Anything that hands out buffers. Every allocator can be used from any thread.
  class Allocator
    private_class_method :new

    def initialize(native)
      @native = native
    end

    def allocate(bytes, stream: nil, zero: false) = Native.allocate(@native, bytes, stream, zero)

    # Rows of Buffer#pitch bytes: the width, rounded up to a multiple of 32 on the card.
    def allocate_pitched(width_bytes, rows, stream: nil, zero: false)
      Native.allocate_pitched(@native, width_bytes, rows, stream, zero)
    end

    # Whether the buffer is live and was allocated from or through this allocator.
    def owns?(buffer)
      raise TypeError, "buffer must be a CumoPool::Buffer, not #{buffer.class}" unless buffer.is_a?(Buffer)

      Native.owns?(@native, buffer)
    end

    # Gives back what it and its upstreams cache, for one stream or for all.
    def free_all_blocks(stream = nil) = @native.free_all_blocks(stream)

    def inspect = "#<#{self.class}>"

    private

    attr_reader :native
  end
end
