# frozen_string_literal: true

module CumoPool
  # A CUDA stream, destroyed by #close or by the GC. It is ordered against the null stream.
  class Stream
    # Streams have no allocator, so that none can be copied.
    def self.new(*arguments, **options, &)
      stream = Native.blank_stream(self)
      stream.__send__(:initialize, *arguments, **options, &)
      # A subclass's initialize need not call super.
      Native.open_stream(stream, options[:device]) unless Native.stream_opened?(stream)
      stream
    end

    def initialize(device: nil)
      Native.open_stream(self, device)
    end

    def inspect
      "#<#{self.class} device #{device} #{format("0x%x", handle)}>"
    rescue ClosedError
      "#<#{self.class} device #{device} closed>"
    rescue Error
      "#<#{self.class} uninitialized>"
    end
  end
end
