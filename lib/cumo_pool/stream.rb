# frozen_string_literal: true

module CumoPool
  # A CUDA stream, destroyed by #close or by the GC. It is ordered against the null stream.
  class Stream
    def self.new(device: nil) = Native.new_stream(self, device)

    def inspect
      "#<#{self.class} device #{device} #{format("0x%x", handle)}>"
    rescue ClosedError
      "#<#{self.class} device #{device} closed>"
    end
  end
end
