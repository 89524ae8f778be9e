# frozen_string_literal: true

require_relative "table"
require_relative "timings"

module Bench
  # The tables for the records of rake bench:calls.
  class CallsReport
    SMALL_READ_BYTES = 512
    # The terminal gets this many of the worst, and bench:chart all.
    WORST = 25

    def initialize(records)
      @records = records
      @calls = records.group_by { |record| record[:work] }.transform_values { |runs| Timings.new(runs) }
      @configurations = records.map { |record| record[:configuration] }.uniq
      @baseline = @configurations.include?("stock") ? "stock" : @configurations.first
      @others = (@configurations - [@baseline]).partition { |name| name == "gem" }.flatten
    end

    def ok? = @records.none? { |record| record[:failure] }

    def to_s(most = WORST)
      reads = @calls.keys.select { |call| small_read?(@calls[call].records.first) }
      ["Cumo #{@records.filter_map { _1[:cumo] }.uniq.join(", ")}. Median microseconds for a kernel and the call, " \
       "and the range of the speed-up over single runs. The worst come first.", table(worst_first.first(most)),
       *(["Reads of a fresh result of up to #{SMALL_READ_BYTES} B.", table(reads)] if reads.any?),
       *@others.filter_map { |name| summary(name) }, *failures].join("\n\n")
    end

    def in_full = to_s(@calls.size)

    private

    def small_read?(record) = record[:group] == "reads" && record[:bytes] <= SMALL_READ_BYTES

    def worst_first = @calls.keys.sort_by { |call| @calls[call].speed_up(@others.first, @baseline) || 0 }

    def table(calls)
      Table.render(["call", @baseline, *@others, *@others.map { |name| "#{name} vs #{@baseline}" }],
                   calls.map { |call| [call, *cells(@calls[call])] })
    end

    def cells(timings)
      times = [@baseline, *@others].map { |name| timings.median(name)&.then { Table.fixed(_1 * 1e6, 1) } || "failed" }
      times + @others.map { Table.ratio_in(timings.speed_up(_1, @baseline), timings.speed_ups(_1, @baseline)) }
    end

    def summary(name)
      ratios = @calls.values.filter_map { |timings| timings.speed_up(name, @baseline) }
      return if ratios.empty?

      "#{name} vs #{@baseline} over #{ratios.size} measurements: least #{Table.ratio(ratios.min)}, " \
        "geometric mean #{Table.ratio(Bench.geometric_mean(ratios))}, most #{Table.ratio(ratios.max)}."
    end

    def failures
      @records.select { _1[:failure] }.group_by { _1.values_at(:configuration, :failure) }.map do |(name, why), runs|
        calls = runs.map { |record| record[:work] }.uniq
        "#{calls.first}#{" and #{calls.size - 1} more" unless calls.one?} failed under #{name}: #{why}"
      end
    end
  end
end
