# frozen_string_literal: true

module CumoPool
  # A fixed set of streams, handed out in turn.
  class StreamPool
    include Enumerable

    def initialize(size, device: nil)
      raise TypeError, "size must be an Integer, not #{size.class}" unless size.is_a?(Integer)
      raise ArgumentError, "size must be at least 1 stream, but is #{size}" unless size.positive?

      @streams = Array.new(size) { Stream.new(device: device) }.freeze
      @turn = -1
      @lock = Mutex.new
    end

    def size = @streams.size

    # The first stream.
    def main = @streams.fetch(0)

    def next = @streams.fetch(@lock.synchronize { @turn = (@turn + 1) % size })

    def [](index)
      raise TypeError, "index must be an Integer, not #{index.class}" unless index.is_a?(Integer)

      @streams.fetch(index)
    end

    def each(&block)
      return enum_for(:each) { size } unless block

      @streams.each(&block)
      self
    end

    def synchronize = each(&:synchronize)

    def close
      each(&:close)
      nil
    end
  end
end
