# frozen_string_literal: true

module CumoPool
  # A profile in words, and as a table.
  module ProfileText
    HEADINGS = { referenced_bytes: "referenced", garbage_bytes: "garbage", peak_bytes: "at peak",
                 peak_garbage_bytes: "of it garbage", bytes: "allocated" }.freeze

    # The library's lines beneath one of the user's. The page has more.
    LIBRARY_LINES = 3

    # Past this many a list is no longer read.
    HOLDERS = 6

    NOTHING = "Nothing was allocated from the pool."
    KEY = "Referenced memory was still in use at the end. Garbage"

    class << self
      def verdict(profile)
        return NOTHING if profile.lines.empty?

        first, *others = profile.growing
        return level(profile.lines.max_by(&:referenced_bytes)) unless first

        "#{first.location} keeps growing, by #{rate(first)}, and #{extent(first)}" \
          "#{"; #{Text.count(others.size, "other line")} also grew" if others.any?}."
      end

      def table(profile, top)
        return "#{NOTHING}\n" if profile.lines.empty?

        rows = [[*HEADINGS.values, "count", "growth", "line"], *profile.lines.first(top).flat_map { rows(_1) },
                [*figures(profile), "", profile.lines.size > top ? "all #{profile.lines.size} lines" : "total"]]
        rows.each { _1.delete_at(-2) } if profile.growing.empty?
        "#{Text.table(rows, right: (0...(rows.first.size - 1)).to_a)}#{key(profile)}\n#{verdict(profile)}\n"
      end

      # A line for each of the first holders, and one for the rest.
      def holders(holders)
        rest = holders.drop(HOLDERS)
        [*holders.first(HOLDERS).map { Text.printable(_1.to_s) },
         *("and #{Text.count(rest.size)} more, with #{Text.bytes(rest.sum(&:bytes))}" if rest.any?)]
      end

      private

      def rate(line) = "#{Text.bytes(line.growth_rate.ceil)}/s"

      def let_go?(line) = 2 * line.referenced_bytes < line.surviving_bytes

      def extent(line)
        return "still holds #{Text.bytes(line.referenced_bytes)}" unless let_go?(line)

        "reached #{Text.bytes(line.surviving_bytes)} before its owner went out of scope"
      end

      def level(largest)
        bytes = largest.referenced_bytes
        return "No line was seen to keep growing, and nothing is still referenced." if bytes.zero?

        "No line was seen to keep growing; #{largest.location} holds the most, #{Text.bytes(bytes)}."
      end

      def key(profile)
        return "#{KEY} only waited for the GC." if profile.growing.none? { let_go?(_1) }

        "#{KEY} was not, though a growing line kept it until then."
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
