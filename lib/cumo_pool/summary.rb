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
        title = device[:name] ? "device #{device[:device]}: #{device[:name]}" : "host memory"
        "cumo_pool on #{title}\n#{Text.table(sizes(device) + counts(device), right: [1], indent: "  ")}"
      end

      def sizes(device)
        used, reserved, limit = device.values_at(:used_bytes, :reserved_bytes, :limit_bytes)
        [
          ["used", Text.bytes(used), "peak #{Text.bytes(device[:peak_used_bytes])}"],
          ["cached", Text.bytes(reserved - used), "largest free block #{Text.bytes(device[:largest_free_bytes])}"],
          ["reserved", Text.bytes(reserved), "peak #{Text.bytes(device[:peak_reserved_bytes])}"],
          ["limit", limit ? Text.bytes(limit) : "unknown", ""]
        ]
      end

      def counts(device)
        taken, returned = device.values_at(:driver_allocations, :driver_frees)
        [
          ["allocations", Text.count(device[:allocations]), ""],
          ["driver calls", Text.count(taken + returned),
           "#{Text.count(taken)} to allocate, #{Text.count(returned)} to free"]
        ]
      end

      # These are the process's, and the same for every device.
      def collections(stats)
        minor, major, seconds = stats.values_at(:minor_collections, :major_collections, :collection_seconds)
        "collections by the pool: #{Text.count(minor)} minor, #{Text.count(major)} major, #{Text.duration(seconds)}\n"
      end

      def notes
        notes = []
        notes << "The pool is off, and these figures leave out what is allocated meanwhile.\n" unless Native.enabled?
        if Ractor.current == Ractor.main && Attachment.failure
          notes << "Cumo's arrays are not counted: #{Attachment.failure}\n"
        end
        notes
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
