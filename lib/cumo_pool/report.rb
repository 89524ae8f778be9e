# frozen_string_literal: true

module CumoPool
  # One HTML page that holds its data, styles and scripts, and fetches nothing.
  class Report
    ASSETS = File.join(__dir__, "report")
    STYLES = %w[uplot/uPlot.min.css page.css].freeze
    SCRIPTS = %w[uplot/uPlot.iife.min.js common.js tables.js growth.js lines.js timeline.js map.js].freeze

    # These keep the page's size from following the program's.
    MAX_LINES = 200
    MAX_STACKS = 5
    DRAWN = %i[allocations peak_live_bytes peak_reserved_bytes driver_allocations timeline sizes map start collections
               census_micros].freeze

    def self.of_run(profile, title, **texts)
      frames = Hash.new { |numbers, frame| numbers[frame] = numbers.size }
      recording = profile.recording
      lines = profile.lines.first(MAX_LINES).map { describe(_1, recording[:lines].dig(_1.site, 2), frames) }
      new(title:, subtitle: "Ran for #{Text.duration(profile.seconds)} on Ruby #{RUBY_VERSION}", notices: [],
          verdict: profile.verdict, **texts, **recording.slice(*DRAWN),
          lines:, omitted_lines: profile.lines.size - lines.size, sites: recording[:stacks].map(&:first),
          frames: frames.keys.map { [_1.location, Text.printable(_1.label), _1.author] })
    end

    def self.describe(line, kept, frames)
      numbered = ->(stacks) { stacks.first(MAX_STACKS).map { |it| it.to_h.merge(frames: it.frames.map(&frames)) } }
      line.to_h.except(:path).merge(
        kept:, location: line.location, label: Text.printable(line.label), library_lines: numbered[line.library_lines],
        stacks: numbered[line.stacks], omitted_stacks: line.stacks.drop(MAX_STACKS).size
      )
    end

    def initialize(title:, **data)
      @data = data.merge(title: Text.printable(title), version: VERSION)
    end

    # One pass, so that a placeholder inside a file name is not filled in. With no "<", the data cannot end its element.
    def to_html
      # Only now: json loaded earlier would pin its version before the program's Bundler chose one.
      require "json"
      parts = { "{{styles}}" => assets(*STYLES), "{{data}}" => JSON.generate(@data).gsub("<") { "\\u003c" },
                "{{scripts}}" => "/* uPlot\n#{assets("uplot/LICENSE")}*/\n#{assets(*SCRIPTS)}" }
      assets("page.html").gsub(Regexp.union(parts.keys), parts)
    end

    def write(path) = File.binwrite(path, to_html)

    private

    def assets(*names) = names.map { File.binread(File.join(ASSETS, _1)).force_encoding(Encoding::UTF_8) }.join("\n")
  end
  private_constant :Report
end
