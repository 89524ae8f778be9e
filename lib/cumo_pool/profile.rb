# frozen_string_literal: true

require_relative "text"
require_relative "profile_lines"
require_relative "profile_text"
require_relative "profiler"
require_relative "holders"
require_relative "measure"
require_relative "process_report"
require_relative "report"

# Where memory goes, by line.
module CumoPool
  # What CumoPool.profile found. Bytes are as requested, before rounding.
  class Profile
    # A line that keeps less than this share of the peak is not ranked by what it keeps.
    NEGLIGIBLE_SHARE = 0.01
    # As the extension numbers them.
    AUTHORS = %i[own library user].freeze
    TRENDS = %i[level unsure growing].freeze
    STACK_FIGURES = %i[allocations bytes referenced_blocks referenced_bytes peak_bytes peak_garbage_bytes
                       surviving_bytes].freeze
    private_constant :NEGLIGIBLE_SHARE, :AUTHORS, :TRENDS, :STACK_FIGURES

    # The lines that allocated, likeliest leak first.
    attr_reader :lines
    # What the block returned.
    attr_reader :value
    # The data that a report draws. Its shape may change.
    attr_reader :recording

    def initialize(recording, value)
      @recording = recording
      @value = value
      frames = recording[:frames].map { |path, lineno, label, author| Frame.new(path, lineno, label, AUTHORS[author]) }
      stacks = recording[:stacks].zip(recording[:held]).group_by { |(site), _| site }
      @lines = stacks.map { |site, rows| line(site, frames, rows) }.sort_by { rank(_1) }.freeze
      # The lines that are or may be growing, and how many blocks each has of each size.
      recording[:suspects] = lines.reject { trend(_1.site) == :level }.to_h { [_1, recording[:lines][_1.site].last] }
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
    def to_s(top = 10) = "#{ProfileText.table(self, top)}#{verdict}\n"

    # Writes one page that works offline. Returns +path+.
    def write_html(path, title: Text.command)
      Report.of_run(self, title).write(path)
      path
    end

    def inspect
      "#<#{self.class} #{Text.count(allocations, "allocation")}, peak #{Text.bytes(peak_bytes)}, " \
        "#{Text.bytes(referenced_bytes)} referenced>"
    end

    private

    def trend(site) = TRENDS[recording[:lines].dig(site, 0) || 0]

    # Each row is a stack, with its bytes before the closing collection.
    def line(site, frames, rows)
      stacks = rows.map do |(_, numbers, *figures), held|
        stack = STACK_FIGURES.zip(figures).to_h
        stack.merge(frames: frames.values_at(*numbers), garbage_bytes: [held.to_i - stack[:referenced_bytes], 0].max)
      end
      sums = [*STACK_FIGURES, :garbage_bytes].to_h { |key| [key, stacks.sum { _1[key] }] }
      stacks = stacks.map { Stack.new(**_1.slice(*Stack.members)) }.sort_by { [-_1.surviving_bytes, -_1.bytes] }
      path, lineno, label = *frames[site]
      Line.new(**sums.merge(growth(site)), path: (path unless site.zero?), lineno:, label:, site:, stacks:)
    end

    def growth(site)
      _, rate, kept, projected = recording[:lines][site]
      { growth_rate: trend(site) == :growing ? rate : 0.0,
        surviving_bytes: trend(site) == :level ? kept&.max.to_i : [projected, kept.last].max }
    end

    def rank(line)
      kept = line.referenced_bytes >= peak_bytes * NEGLIGIBLE_SHARE ? line.referenced_bytes : 0
      grown = line.growing? ? line.surviving_bytes : 0
      [-grown, -kept, line.peak_garbage_bytes - line.peak_bytes, -line.referenced_bytes, -line.bytes, line.site]
    end
  end

  Family.claim("CUMO_MEMORY_POOL_REPORT", "CUMO_MEMORY_POOL_REPORT_OWNER", &ProcessReport.method(:new))
end
