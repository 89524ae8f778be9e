# frozen_string_literal: true

require_relative "table"

module Bench
  # An SVG chart with a row for each label and a logarithmic axis, on which equal ratios look equal.
  # It has its own background, so that it reads on light and dark pages alike.
  class Chart
    WIDTH = 760
    LEFT = 190
    RIGHT = 700
    TOP = 78
    BAR = 12
    # The first is for the gem. These stay apart under the common kinds of colour blindness.
    COLOURS = %w[#0072b2 #e69f00 #009e73 #cc79a7 #777777 #56b4e9 #d55e00].freeze

    # `rows` maps a label to its values, one for each of `series`; nil leaves a gap.
    def initialize(title, series, rows)
      @title = title
      @series = series
      @rows = rows.select { |_, values| values.any? }
    end

    def empty? = @rows.empty?

    # Ratios, as bars that start from 1.
    def bars
      draw([1, *values], (BAR * @series.size) + 12, "×") do |value, index, middle|
        top = middle + ((index - (@series.size / 2.0)) * BAR)
        from, to = [x(1), x(value)].minmax
        [tag("rect", x: from, y: top, width: [to - from, 1].max, height: BAR - 1, fill: colour(index)),
         text(Table.ratio(value), x: to + 5, y: top + BAR - 2, "font-size": 11)]
      end
    end

    # Amounts, as dots: a logarithmic axis has no zero for a bar to start from.
    def dots(unit)
      draw(values, 24, unit) do |value, index, middle|
        tag("circle", cx: x(value), cy: middle, r: 5.5, fill: colour(index), "fill-opacity": 0.9, stroke: "#fff")
      end
    end

    private

    def values = @rows.values.flatten.compact

    def colour(index) = COLOURS[index % COLOURS.size]

    def x(value) = LEFT + ((RIGHT - LEFT) * Math.log(value.fdiv(@ticks.first), @ticks.last.fdiv(@ticks.first)))

    # 1, 2, 5, 10, … from the last one at or below the values to the first one above them.
    def ticks(values)
      all = (-6..12).flat_map { |power| [1, 2, 5].map { |step| step * (10**power) } }
      first = all.rindex { |tick| tick <= values.min }
      last = all.index { |tick| tick > values.max }
      all[first..last]
    end

    def draw(range, row_height, unit, &)
      @ticks = ticks(range)
      bottom = TOP + (row_height * @rows.size)
      marks = @rows.each_with_index.map { |(label, values), at| row(label, values, TOP + (row_height * (at + 0.5)), &) }
      page(bottom + 34, [legend, axis(bottom, unit), marks])
    end

    def row(label, values, middle)
      [text(label, x: LEFT - 10, y: middle + 4, "text-anchor": "end"),
       values.each_with_index.filter_map { |value, index| yield(value, index, middle) if value }]
    end

    def page(height, parts)
      content = [tag("title", escape(@title)), tag("rect", width: WIDTH, height:, rx: 6, fill: "#fff"),
                 text(@title, x: 16, y: 28, "font-size": 15, "font-weight": 600), parts].flatten.join("\n")
      svg = tag("svg", "\n#{content}\n", xmlns: "http://www.w3.org/2000/svg", viewBox: "0 0 #{WIDTH} #{height}",
                                         width: WIDTH, height:, role: "img", fill: "#222", "font-size": 12,
                                         "font-family": "Helvetica, Arial, sans-serif")
      "#{svg}\n"
    end

    def legend
      left = 16
      @series.each_with_index.map do |name, index|
        entry = [tag("rect", x: left, y: 45, width: 11, height: 11, rx: 2, fill: colour(index)),
                 text(name, x: left + 16, y: 55)]
        left += 36 + (7 * name.size)
        entry
      end
    end

    def axis(bottom, unit)
      @ticks.map do |tick|
        [tag("line", x1: x(tick), x2: x(tick), y1: TOP - 4, y2: bottom, stroke: tick == 1 ? "#888" : "#e4e4e4"),
         text("#{tick < 1 ? tick.to_f : Table.whole(tick)}#{unit}",
              x: x(tick), y: bottom + 18, "text-anchor": "middle", "font-size": 11, fill: "#555")]
      end
    end

    def text(words, **attributes) = tag("text", escape(words), **attributes)

    def escape(words) = words.encode(xml: :text)

    def tag(name, content = nil, **attributes)
      list = attributes.map { |key, value| %( #{key}="#{value.is_a?(Float) ? value.round(1) : value}") }.join
      content ? "<#{name}#{list}>#{content}</#{name}>" : "<#{name}#{list}/>"
    end
  end
end
