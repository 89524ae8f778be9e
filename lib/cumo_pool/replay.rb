# frozen_string_literal: true

module CumoPool
  # The result of running a trace through the real pool on a simulated card.
  class Replay
    COUNTS = %i[allocations frees driver_allocations driver_frees].freeze
    SIZES = { peak_live_bytes: "peak live", peak_used_bytes: "peak used", peak_reserved_bytes: "peak reserved",
              end_live_bytes: "never freed" }.freeze
    NOTICES = {
      unmatched_frees: ["Skipped %s of memory that the log never allocated, as when it starts mid-run.", "free"],
      failed_allocations: ["Skipped %s that failed in the recorded run.", "allocation"],
      cut_off_rows: ["Skipped %s cut off at the end of the file.", "row"],
      missing_frees: ["Assumed %s: a live pointer was allocated again.", "missing free"]
    }.freeze
    # The extension gives these as lists.
    PARTS = { misfit: %i[line requested_bytes live_bytes reserved_bytes], skipped: NOTICES.keys.first(3) }.freeze

    # Yields the number of bytes read so far. Raises ArgumentError for a trace that cannot be read.
    def initialize(input, limit)
      bytes = 0
      @result = Native.replay(limit) { |most| input.read(most)&.tap { yield bytes += _1.bytesize } }
      PARTS.each { |key, names| @result[key] &&= names.zip(@result[key]).to_h }
    end

    def to_h = @result.except(:timeline, :map, :sizes)

    def to_s
      counts = COUNTS.map { [_1.name.tr("_", " "), Text.count(@result[_1]), ""] }
      sizes = SIZES.map { |key, name| [name, Text.bytes(@result[key]), "#{Text.count(@result[key])} bytes"] }
      verdict = "Fits in #{limit}." if limit && @result[:fits]
      Text.table(counts + sizes, right: [1, 2]) + [*notices, *verdict].map { "#{_1}\n" }.join
    end

    def to_report(title)
      subtitle = "A #{@result[:format] == "log" ? "log" : "table of lifetimes"}, replayed on a simulated card"
      Report.new(**@result, title:, subtitle:, alarm: misfit_message, notices:)
    end

    def notices
      counts = @result.merge(@result[:skipped])
      NOTICES.filter_map { |key, (text, noun)| format(text, Text.count(counts[key], noun)) if counts[key].positive? }
    end

    def misfit_message
      misfit = @result[:misfit] or return
      requested, live, reserved = %i[requested_bytes live_bytes reserved_bytes].map { Text.bytes(misfit[_1]) }
      "Does not fit in #{limit || "any card"}: the row on line #{misfit[:line]} asks for " \
        "#{requested}, with #{live} live and #{reserved} reserved. The figures stop at that row."
    end

    private

    def limit = @result[:limit_bytes] && Text.bytes(@result[:limit_bytes])
  end
  private_constant :Replay
end
