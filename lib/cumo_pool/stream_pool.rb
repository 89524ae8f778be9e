# frozen_string_literal: true

module CumoPool
  # A fixed set of streams, handed out in turn.
  class StreamPool
    include Enumerable

    # One more stream, which #next, #[] and #each never give.
    attr_reader :main

    def initialize(size, device: nil)
      raise TypeError, "size must be an Integer, not #{size.class}" unless size.is_a?(Integer)
      raise ArgumentError, "size must be at least 1 stream, but is #{size}" unless size.positive?

      @streams = Array.new(size) { Stream.new(device:) }.freeze
      @main = Stream.new(device:)
      @turn = -1
    end

    def size = @streams.size

    # Takes no lock, which a trap could not. Ruby switches no thread inside a sum of Integers.
    def next = @streams.fetch((@turn += 1) % size)

    def [](index)
      raise TypeError, "index must be an Integer, not #{index.class}" unless index.is_a?(Integer)
      raise IndexError, "index #{index} is outside a pool of #{size} streams" unless index.between?(-size, size - 1)

      @streams[index]
    end

    def each(&block)
      return enum_for(:each) { size } unless block

      @streams.each(&block)
      self
    end

    def synchronize
      [*@streams, main].each(&:synchronize)
      self
    end

    def close
      [*@streams, main].each(&:close)
      nil
    end
  end
end
