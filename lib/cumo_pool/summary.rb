# frozen_string_literal: true

require_relative "text"

# The state of the default pools, for people and for programs.
module CumoPool
  # The text of CumoPool.summary.
  module Summary
    class << self
      def text
        devices = Native.devices
        [*devices.map { table(_1) }, collections(devices.first), *notes].join
      end

      private

      def table(device)
        size = ->(key) { device[key] ? Text.bytes(device[key]) : "unknown" }
        taken, returned = device.values_at(:driver_allocations, :driver_frees)
        cached = Text.bytes(device[:reserved_bytes] - device[:used_bytes])
        rows = [
          ["used", size[:used_bytes], "peak #{size[:peak_used_bytes]}"],
          ["cached", cached, "largest free block #{size[:largest_free_bytes]}"],
          ["reserved", size[:reserved_bytes], "peak #{size[:peak_reserved_bytes]}"],
          ["limit", size[:limit_bytes], ""],
          ["allocations", Text.count(device[:allocations]), ""],
          ["driver calls", Text.count(taken + returned),
           "#{Text.count(taken)} to allocate, #{Text.count(returned)} to free"]
        ]
        title = device[:name] ? "device #{device[:device]}: #{device[:name]}" : "host memory"
        "cumo_pool on #{title}\n#{Text.table(rows, right: [1], indent: "  ")}"
      end

      # These are the process's, and the same for every device.
      def collections(stats)
        minor, major, seconds = stats.values_at(:minor_collections, :major_collections, :collection_seconds)
        "collections by the pool: #{Text.count(minor)} minor, #{Text.count(major)} major, #{Text.duration(seconds)}\n"
      end

      def notes
        failure = Attachment.failure if Ractor.current == Ractor.main
        [("The pool is off, and these figures leave out what is allocated meanwhile.\n" unless Native.enabled?),
         ("Cumo's arrays are not counted: #{Text.printable(failure.to_s)}\n" if failure)]
      end
    end
  end
  private_constant :Summary

  class << self
    # A table for each device that has been used, as a String. Used memory includes garbage that
    # waits for the GC; CumoPool.profile tells the two apart.
    def summary = Summary.text

    # Every segment of the default pools, with its blocks, as Hashes of Integers and Symbols.
    def snapshot = Native.snapshot
  end
end
