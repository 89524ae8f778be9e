# frozen_string_literal: true

require_relative "agreement"
require_relative "table"
require_relative "timings"

module Bench
  # The tables for the records of rake bench:cumo.
  class CumoReport
    MEAN = "geometric mean of the six"
    CUMOS_PROGRAMS = 6

    attr_reader :programs, :configurations

    def initialize(records)
      @records = records
      @programs = records.group_by { |record| record[:work] }
      @timings = @programs.transform_values { |runs| Timings.new(runs) }
      @configurations = records.filter_map { |record| record[:configuration] }.uniq
    end

    def ok? = @records.none? { |record| record[:failure] } && programs.values.all? { |runs| Agreement.new(runs).ok? }

    def version = @records.filter_map { |record| record[:cumo] }.uniq.join(", ")

    def to_s
      ["Cumo #{version}. Seconds: median of #{run_counts} runs (fastest to slowest).", times,
       *(["Speed-ups by the medians (least to most of single rounds).", speed_ups] if comparisons.any?),
       "Median time in Ruby's GC (minor + major collections), and the highest peak of reserved MiB.", costs,
       *latencies, *failures].join("\n\n")
    end

    # How many times faster than `baseline`; nil unless both ran.
    def speed_up(program, configuration, baseline = "stock") = @timings[program].speed_up(configuration, baseline)

    def six = programs.select { |_, runs| runs.first[:group] == "six" && !runs.first[:missing] }.keys

    def mean_speed_up(configuration, baseline = "stock")
      ratios = six.map { |program| speed_up(program, configuration, baseline) }
      Bench.geometric_mean(ratios) if ratios.any? && ratios.all?
    end

    def mean_label = six.size == CUMOS_PROGRAMS ? MEAN : "geometric mean of #{six.size} of the six"

    private

    def values(program, configuration, key) = @timings[program].values(configuration, key)

    def median(program, configuration, key) = @timings[program].median(configuration, key)

    def run_counts
      counts = programs.keys.product(configurations).map { |pair| values(*pair, :seconds).size }
      (counts - [0]).minmax.uniq.join(" to ")
    end

    # The gem against all that is not built on it, and the rest against stock, or else the first configuration.
    def comparisons
      baseline = configurations.include?("stock") ? "stock" : configurations.first
      ours = (configurations & ["gem"]).product(configurations - %w[gem scope])
      pairs = ours + (configurations - [baseline]).product([baseline]) + [%w[scope tuned], %w[scope cupy]]
      pairs.select { |pair| (pair - configurations).empty? }.uniq(&:sort)
    end

    def times
      rows = programs.map do |program, runs|
        [program, *configurations.map { |name| time_cell(program, name) }, Agreement.new(runs)]
      end
      Table.render(["program", *configurations, "results"], rows)
    end

    def speed_ups
      rows = @timings.map do |program, timings|
        [program, *comparisons.map { |pair| Table.ratio_in(timings.speed_up(*pair), timings.speed_ups(*pair)) }]
      end
      rows.insert(programs.keys.index(six.last) + 1, [mean_label, *comparisons.map { mean_cell(_1) }]) if six.any?
      Table.render(["program", *comparisons.map { |pair| pair.join(" vs ") }], rows)
    end

    def mean_cell(pair)
      mean = mean_speed_up(*pair) or return
      first, *rest = six.map { |program| @timings[program].speed_ups(*pair) }
      Table.ratio_in(mean, first.zip(*rest).select(&:all?).map { |round| Bench.geometric_mean(round) })
    end

    def time_cell(program, configuration)
      seconds = values(program, configuration, :seconds)
      return @timings[program].runs(configuration).empty? ? "not run" : "failed" if seconds.empty?

      "#{Table.fixed(Bench.median(seconds), 3)} (#{seconds.minmax.map { |time| Table.fixed(time, 3) }.join("-")})"
    end

    def costs
      rows = programs.keys.map do |program|
        [program, *configurations.map { |name| gc_cell(program, name) },
         *configurations.map { |name| Table.mib(values(program, name, :peak_bytes).max) }]
      end
      Table.render(["program", *%w[GC MiB].product(configurations).map { |unit, name| "#{name} #{unit}" }], rows)
    end

    def gc_cell(program, configuration)
      seconds, minor, major = %i[gc_seconds minor_gcs major_gcs].map { |key| median(program, configuration, key) }
      "#{Table.fixed(seconds, 3)} (#{Table.whole(minor)} + #{Table.whole(major)})" if seconds
    end

    def latencies
      rows = programs.keys.product(configurations).select { |pair| median(*pair, :tail_latency) }.map do |pair|
        middle, tail = %i[median_latency tail_latency].map { |key| milliseconds(values(*pair, key)) }
        [pair.join(" under "), middle, tail, failed_requests(*pair)]
      end
      return [] if rows.empty?

      ["Latency in ms: median of the runs (least to most).",
       Table.render(["server", "median", "99th percentile", "failed requests"], rows)]
    end

    def milliseconds(seconds)
      middle, *ends = [Bench.median(seconds), *seconds.minmax].map { |time| Table.fixed(time * 1e3, 2) }
      "#{middle} (#{ends.join("-")})"
    end

    def failed_requests(*pair)
      failed = values(*pair, :failed_requests)
      "#{failed.sum} of #{values(*pair, :requests).sum}" if failed.any?
    end

    def failures
      @records.select { |record| record[:failure] }
              .map { |record| "#{record[:work]} failed under #{record[:configuration]}: #{record[:failure]}" }
    end
  end
end
