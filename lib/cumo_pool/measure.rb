# frozen_string_literal: true

# The cost of one block of code.
module CumoPool
  # What CumoPool.measure found. A collection stops every thread, so all that ran are counted.
  Measurement = Struct.new(:value, :seconds, :bytes, :allocations, :gc_seconds, :collections, keyword_init: true) do
    def to_s
      "#{Text.duration(seconds)}, #{Text.bytes(bytes)} in #{Text.count(allocations, "allocation")}, " \
        "#{Text.duration(gc_seconds)} in #{Text.count(collections, "collection")}"
    end

    def inspect = "#<#{self.class} #{self}>"

    def pretty_print(printer) = printer.text(inspect)
  end

  # Times the block and counts what this thread allocates in it. It neither collects nor waits for the card.
  def self.measure
    raise ArgumentError, "CumoPool.measure needs a block" unless block_given?

    read = -> { [Process.clock_gettime(Process::CLOCK_MONOTONIC), GC.total_time, GC.count] }
    begin
      id = Native.measure_start
      before = read.call
      value = yield
      seconds, gc_nanoseconds, collections = read.call.zip(before).map { |now, earlier| now - earlier }
    ensure
      allocations, bytes = Native.measure_stop(id) if id
    end
    Measurement.new(value:, seconds:, bytes:, allocations:, gc_seconds: gc_nanoseconds / 1e9, collections:)
  end
end
