# frozen_string_literal: true

require "json"
require_relative "report/line_data"
require_relative "text"

module CumoPool
  # One HTML page that holds its data, styles and scripts, and fetches nothing.
  class Report
    ASSETS = File.join(__dir__, "report")
    STYLES = %w[uplot/uPlot.min.css page.css].freeze
    SCRIPTS = %w[uplot/uPlot.iife.min.js common.js tables.js growth.js lines.js timeline.js map.js].freeze

    def self.of_replay(replay, title)
      kind = replay.to_h[:format] == "log" ? "log" : "table of lifetimes"
      new(replay.recording.merge(title:, subtitle: "A #{kind}, replayed on a simulated card",
                                 alarm: replay.misfit_message, notices: replay.notices))
    end

    def self.of_run(profile, title, ending: nil, holders: [])
      notices = profile.allocations.zero? ? ["The program allocated nothing from the pool."] : []
      new(profile.recording.except(:survival, :growing_sizes).merge(
            LineData.new(profile).to_h,
            { title:, subtitle: "Ran for #{Text.duration(profile.seconds)} on Ruby #{RUBY_VERSION}", alarm: ending,
              verdict: (profile.verdict if notices.empty?), notices:,
              holders: ProfileText.holders(holders) }
          ))
    end

    def initialize(data)
      @data = data.merge(title: Text.printable(data.fetch(:title)), version: VERSION)
    end

    # One pass, so that a placeholder inside a file name is not filled in.
    def to_html
      parts = { "{{styles}}" => assets(STYLES), "{{data}}" => json,
                "{{scripts}}" => "/* uPlot\n#{assets(["uplot/LICENSE"])}*/\n#{assets(SCRIPTS)}" }
      assets(["page.html"]).gsub(Regexp.union(parts.keys), parts)
    end

    def write(path)
      File.binwrite(path, to_html)
    end

    private

    def assets(names)
      names.map { |name| File.binread(File.join(ASSETS, name)).force_encoding(Encoding::UTF_8) }.join("\n")
    end

    # With no "<" in it, the data cannot end its script element.
    def json
      JSON.generate(@data).gsub("<") { "\\u003c" }
    end
  end
  private_constant :Report
end
