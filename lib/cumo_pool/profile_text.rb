# frozen_string_literal: true

module CumoPool
  # A profile in words, and as a table.
  module ProfileText
    HEADINGS = { referenced_bytes: "referenced", garbage_bytes: "garbage", peak_bytes: "at peak",
                 peak_garbage_bytes: "of it garbage", bytes: "allocated" }.freeze

    # The library's lines beneath one of the user's. The page has more.
    LIBRARY_LINES = 3

    # A profile does not look for growth before this many allocations.
    SHORT_RUN = 5
    TOO_SHORT = "The run was too short to tell whether"

    class << self
      # +variable+ is what holds the likeliest leak, if that is known.
      def verdict(profile, variable = nil)
        line = profile.recording[:suspects].keys.first or return level(profile)
        subject = variable ? Text.printable(variable) : line.location
        return "#{TOO_SHORT} #{subject} keeps growing; #{line.location} #{extent(line)}." unless line.growing?

        others = profile.growing.size - 1
        "#{subject} keeps growing, by #{rate(line)}, #{variable ? "from #{line.location}, which" : "and"} " \
          "#{extent(line)}#{"; #{Text.count(others, "other line")} also grew" if others.positive?}."
      end

      def let_go?(line) = 2 * line.referenced_bytes < line.surviving_bytes

      def table(profile, top)
        return "" if profile.lines.empty?

        rows = [[*HEADINGS.values, "count", "growth", "line"], *profile.lines.first(top).flat_map { rows(_1) },
                [*figures(profile), "", profile.lines.size > top ? "all #{profile.lines.size} lines" : "total"]]
        Text.table(rows, right: (0..(HEADINGS.size + 1)).to_a)
      end

      private

      def rate(line) = "#{Text.bytes(line.growth_rate.ceil)}/s"

      def extent(line)
        return "still holds #{Text.bytes(line.referenced_bytes)}" unless let_go?(line)

        "reached #{Text.bytes(line.surviving_bytes)} before its owner went out of scope"
      end

      def level(profile)
        largest = profile.lines.max_by(&:referenced_bytes) or return "Nothing was allocated from the pool."
        finding = profile.allocations < SHORT_RUN ? "#{TOO_SHORT} a line keeps" : "No line was seen to keep"
        return "#{finding} growing, and nothing is still referenced." if largest.referenced_bytes.zero?

        "#{finding} growing; #{largest.location} holds the most, #{Text.bytes(largest.referenced_bytes)}."
      end

      def figures(source) = [*HEADINGS.keys.map { Text.bytes(source.public_send(_1)) }, Text.count(source.allocations)]

      def rows(line)
        beneath = line.library_lines.first(LIBRARY_LINES).map do |part|
          [Text.bytes(part.referenced_bytes), "", "", "", Text.bytes(part.bytes), Text.count(part.allocations), "",
           "  #{part.frames.first}"]
        end
        [[*figures(line), line.growing? ? rate(line) : "", line.location], *beneath]
      end
    end
  end
  private_constant :ProfileText
end
