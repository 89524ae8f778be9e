# frozen_string_literal: true

require_relative "bench"

module Bench
  # Markdown tables that also line up in a terminal, and the number formats in them.
  module Table
    module_function

    def render(header, rows)
      cells = [header, *rows].map { |row| Array.new(header.size) { |column| row[column].to_s } }
      widths = cells.transpose.map { |column| [*column.map(&:size), 3].max }
      rule = widths.each_with_index.map { |width, column| column.zero? ? "-" * width : ":".rjust(width, "-") }
      cells.insert(1, rule).map { |row| line(row, widths) }.join("\n")
    end

    def line(row, widths)
      padded = row.zip(widths).each_with_index.map do |(cell, width), column|
        column.zero? ? cell.ljust(width) : cell.rjust(width)
      end
      "| #{padded.join(" | ")} |"
    end

    def fixed(value, digits) = value && format("%.#{digits}f", value)

    def whole(value) = value&.round&.to_s&.gsub(/\B(?=(\d{3})+\z)/, ",")

    def ratio(value) = value && "#{fixed(value, value < 10 ? 2 : 1)}×"

    # With the least and the most of `spread`, where those differ.
    def ratio_in(value, spread)
      ends = spread.minmax.compact.map { |other| ratio(other).chop }.uniq
      ends.size == 2 ? "#{ratio(value)} (#{ends.join("-")})" : ratio(value)
    end

    def nanoseconds(value) = value && value < 100 ? fixed(value, 1) : whole(value)

    def mib(bytes) = bytes && whole(bytes.fdiv(MIB))

    # Cold, then warm. A pool that still called the driver when warm shows the last pass in which it did.
    def driver_calls(record)
      return "unseen" unless record[:cold_calls]

      calls = "#{whole(record[:cold_calls])} / #{whole(record[:warm_calls])}"
      record[:warm_calls].zero? ? calls : "#{calls} (to pass #{record[:last_calling_pass]})"
    end
  end
end
