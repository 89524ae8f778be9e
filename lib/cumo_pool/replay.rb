# frozen_string_literal: true

require_relative "text"

module CumoPool
  # The result of running a trace through the real pool on a simulated card.
  class Replay
    # Ruby gets a turn, for progress and Ctrl-C, after each chunk.
    CHUNK_BYTES = 256 * 1024

    DRAWINGS = %i[timeline map sizes].freeze
    COUNTS = { allocations: "allocations", frees: "frees", driver_allocations: "driver allocations",
               driver_frees: "driver frees" }.freeze
    SIZES = { peak_live_bytes: "peak live", peak_used_bytes: "peak used", peak_reserved_bytes: "peak reserved",
              end_live_bytes: "never freed" }.freeze
    SKIPS = {
      unmatched_frees: ["free", "of memory that the log never allocated, as when it starts mid-run"],
      failed_allocations: ["allocation", "that failed in the recorded run"],
      cut_off_rows: ["row", "cut off at the end of the file"]
    }.freeze

    # Everything that the replay found, the report's drawings included.
    attr_reader :recording

    # Yields the number of bytes read so far. Raises ArgumentError for a trace that cannot be read.
    def self.read(input, limit: nil)
      chunk = String.new(capacity: CHUNK_BYTES)
      bytes = 0
      recording = Native.replay(limit) do
        yield bytes += input.readpartial(CHUNK_BYTES, chunk).bytesize
        chunk
      rescue EOFError
        nil
      end
      new(recording)
    end

    def initialize(recording)
      @recording = recording
    end

    def fits?
      recording[:fits]
    end

    def to_h
      recording.except(*DRAWINGS)
    end

    def to_s
      sizes = SIZES.map { |key, name| [name, Text.bytes(recording[key]), "#{Text.count(recording[key])} bytes"] }
      counts = COUNTS.map { |key, name| [name, Text.count(recording[key]), ""] }
      limit = recording[:limit_bytes]
      verdict = ("Fits in #{Text.bytes(limit)}." if limit && fits?)
      Text.table(counts + sizes, right: [1, 2]) + [*notices, *verdict].map { "#{_1}\n" }.join
    end

    def notices
      skips = SKIPS.filter_map do |key, (noun, reason)|
        count = recording[:skipped][key]
        "Skipped #{Text.count(count, noun)} #{reason}." if count.positive?
      end
      missing = recording[:missing_frees]
      if missing.positive?
        skips << "Assumed #{Text.count(missing,
                                       "missing free")}: a live pointer was allocated again."
      end
      skips
    end

    def misfit_message
      misfit = recording[:misfit] or return
      limit = recording[:limit_bytes]
      requested, live, reserved = %i[requested_bytes live_bytes reserved_bytes].map { Text.bytes(misfit[_1]) }
      "Does not fit in #{limit ? Text.bytes(limit) : "any card"}: the row on line #{misfit[:line]} asks for " \
        "#{requested}, with #{live} live and #{reserved} reserved. The figures stop at that row."
    end
  end
  private_constant :Replay
end
