# frozen_string_literal: true

require_relative "text"
require_relative "profile_lines"
require_relative "profile_text"
require_relative "profiler"
require_relative "holders"
require_relative "measure"
require_relative "process_report"

# Where memory goes, by line.
module CumoPool
  # What CumoPool.profile found. Bytes are as requested, before rounding.
  class Profile
    # A line that keeps less than this share of the peak is not ranked by what it keeps.
    NEGLIGIBLE_SHARE = 0.01
    private_constant :NEGLIGIBLE_SHARE

    # The lines that allocated, likeliest leak first.
    attr_reader :lines
    # What the block returned.
    attr_reader :value
    # The data that a report draws. Its shape may change.
    attr_reader :recording

    def initialize(recording, value)
      frames = recording.fetch(:frames, []).map { Frame.new(*_1) }
      found = recording.fetch(:lines)
      by_site = %i[survival growing_sizes].to_h { |key| [key, found.to_h { _1.values_at(:site, key) }] }
      @recording = recording.except(:lines, :frames).merge(by_site)
      @value = value
      @lines = found.map { line(frames, **_1.except(:growing_sizes)) }.sort_by { rank(_1) }.freeze
    end

    def allocations = recording[:allocations]
    def seconds = recording[:seconds]
    def peak_bytes = recording[:peak_live_bytes]
    def bytes = lines.sum(&:bytes)
    def peak_garbage_bytes = lines.sum(&:peak_garbage_bytes)
    def referenced_bytes = lines.sum(&:referenced_bytes)
    def garbage_bytes = lines.sum(&:garbage_bytes)

    # The lines whose surviving bytes kept rising to the end, largest first.
    def growing = lines.select(&:growing?)

    # One sentence that says whether anything leaks, and where.
    def verdict = ProfileText.verdict(self)

    def to_h
      totals = [:allocations, :seconds, *ProfileText::HEADINGS.keys].to_h { [_1, public_send(_1)] }
      totals.merge(lines: lines.map { _1.to_h.except(:site).merge(stacks: _1.stacks.map(&:to_h)) })
    end

    # A table of the first +top+ lines, and the verdict.
    def to_s(top = 10) = ProfileText.table(self, top)

    # Writes one page that works offline. Returns +path+.
    def write_html(path, title: Text.command)
      # Only now: json loaded earlier would pin its version before the program's Bundler chose one.
      require_relative "report"
      Report.of_run(self, title).write(path)
      path
    end

    def inspect
      "#<#{self.class} #{Text.count(allocations, "allocation")}, peak #{Text.bytes(peak_bytes)}, " \
        "#{Text.bytes(referenced_bytes)} referenced>"
    end

    private

    def line(frames, survival: [], stacks: [], growth_rate: 0.0, **figures)
      stacks = stacks.map { Stack.new(**_1, frames: frames.values_at(*_1[:frames])) }
      stacks.sort_by! { [-_1.surviving_bytes, -_1.bytes] }
      Line.new(**figures, growth_rate:, surviving_bytes: survival.max || 0, stacks: stacks.freeze)
    end

    def rank(line)
      kept = line.referenced_bytes >= peak_bytes * NEGLIGIBLE_SHARE ? line.referenced_bytes : 0
      grown = line.growing? ? line.surviving_bytes : 0
      [-grown, -kept, line.peak_garbage_bytes - line.peak_bytes, -line.referenced_bytes, -line.bytes, line.site]
    end
  end

  ProcessReport.start_from_environment
end
