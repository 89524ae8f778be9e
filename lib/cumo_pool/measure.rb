# frozen_string_literal: true

# The cost of one block of code.
module CumoPool
  # What CumoPool.measure found. A collection stops every thread, so all that ran are counted.
  Measurement = Struct.new(:value, :seconds, :bytes, :allocations, :gc_seconds, :collections, :peak_bytes,
                           keyword_init: true) do
    def to_s
      "#{Text.duration(seconds)}, #{Text.bytes(bytes)} in #{Text.count(allocations, "allocation")}, " \
        "#{"#{Text.bytes(peak_bytes)} at once, " if peak_bytes}" \
        "#{Text.duration(gc_seconds)} in #{Text.count(collections, "collection")}"
    end

    def inspect = "#<#{self.class} #{self}>"

    def pretty_print(printer) = printer.text(inspect)
  end

  # Times the block and counts what this thread allocates in it. It does not wait for the card, and collects
  # only with +peak+: then again and again, even if the GC is disabled, to tell garbage from what is needed.
  def self.measure(peak: false)
    raise ArgumentError, "CumoPool.measure needs a block" unless block_given?

    read = -> { [Process.clock_gettime(Process::CLOCK_MONOTONIC), GC.total_time, GC.count] }
    begin
      was_disabled = GC.enable if peak
      id = Native.measure_start(peak)
      before = read.call
      value = yield
      seconds, gc_nanoseconds, collections = read.call.zip(before).map { |now, earlier| now - earlier }
    ensure
      allocations, bytes, peak_bytes = Native.measure_stop(id) if id
      GC.disable if was_disabled
    end
    Measurement.new(value:, seconds:, bytes:, allocations:, gc_seconds: gc_nanoseconds / 1e9, collections:, peak_bytes:)
  end
end
