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

  # Finds the most that a block needs at once. Only a collection tells what it needs from its garbage.
  class PeakSearch
    # The blocks held may be this much over the known peak before it looks again, so that is the most that it can miss.
    TOLERANCE = 1.25

    def initialize(id)
      @id = id
      @peak = 0
    end

    # It looks as each C method returns, as a collection is not safe inside the allocator.
    def during(&) = TracePoint.new(:c_return) { look }.enable(target_thread: Thread.current, &)

    # A minor collection is cheap and frees temporaries. A major one follows only if the peak still seems to have risen.
    # Returns the peak so far.
    def look
      *, held, most = Native.measure_read(@id)
      [false, true].each do |major|
        return @peak if most <= @peak * TOLERANCE

        major ? GC.start : Native.collect_young
        most -= held - (held = Native.measure_read(@id)[2])
      end
      @peak = [@peak, most].max
    end
  end
  private_constant :PeakSearch

  # Times the block and counts what this thread allocates in it. It does not wait for the card, and collects
  # only with +peak+: then even if the GC is disabled.
  def self.measure(peak: false, &block)
    raise ArgumentError, "CumoPool.measure needs a block" unless block

    read = -> { [Process.clock_gettime(Process::CLOCK_MONOTONIC), GC.total_time, GC.count] }
    was_disabled = GC.enable if peak
    id = Native.measure_start
    search = PeakSearch.new(id) if peak
    before = read.call
    value = search ? search.during { block.call } : block.call
    peak_bytes = search&.look
    seconds, gc_nanoseconds, collections = read.call.zip(before).map { |now, earlier| now - earlier }
    allocations, bytes = Native.measure_read(id)
    Measurement.new(value:, seconds:, bytes:, allocations:, gc_seconds: gc_nanoseconds / 1e9, collections:, peak_bytes:)
  ensure
    Native.stop_observing(id) if id
    GC.disable if was_disabled
  end
end
