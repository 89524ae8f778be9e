# frozen_string_literal: true

module CumoPool
  # A block of memory, freed by #free or by the GC. Reads and writes come after the work queued on
  # its stream, and have finished when they return.
  class Buffer
    class << self
      undef_method :new
    end

    def write(string, offset = 0) = Native.write(self, string, offset)

    # A binary String; without a length, to the end.
    def read(offset = 0, length = nil) = Native.read(self, offset, length)

    def zero(offset = 0, length = nil) = Native.zero(self, offset, length)

    # Copies from a buffer of any kind; without a length, to the end of the source.
    def copy_from(source, offset: 0, source_offset: 0, length: nil)
      raise TypeError, "source must be a CumoPool::Buffer, not #{source.class}" unless source.is_a?(Buffer)

      Native.copy(self, source, offset, source_offset, length)
    end

    # Makes the stream, or the host, wait for the last #record.
    def wait(stream = nil) = Native.wait(self, stream)

    def inspect
      "#<#{self.class} #{size} bytes #{kind} #{format("0x%x", address)}>"
    rescue FreedError
      "#<#{self.class} #{size} bytes #{kind} freed>"
    end
  end
end
