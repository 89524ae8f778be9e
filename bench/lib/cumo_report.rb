# frozen_string_literal: true

require_relative "agreement"
require_relative "table"

module Bench
  # The tables for the records of rake bench:cumo.
  class CumoReport
    MEAN = "geometric mean of the six"
    CUMOS_PROGRAMS = 6

    attr_reader :programs, :configurations

    def initialize(records)
      @records = records
      @programs = records.group_by { |record| record[:work] }
      @configurations = records.filter_map { |record| record[:configuration] }.uniq
    end

    def ok? = @records.none? { |record| record[:failure] } && programs.values.all? { |runs| Agreement.new(runs).ok? }

    def version = @records.filter_map { |record| record[:cumo] }.uniq.join(", ")

    def to_s
      ["Cumo #{version}. Seconds: median of #{run_counts} runs (fastest to slowest).", times,
       "Median time in Ruby's GC (minor + major collections), and the highest peak of reserved MiB.", costs,
       *latencies, *failures].join("\n\n")
    end

    # How many times faster than `baseline`; nil unless both ran.
    def speed_up(program, configuration, baseline = "stock")
      slow, fast = [baseline, configuration].map { |name| median(program, name, :seconds) }
      slow / fast if slow && fast
    end

    def six = programs.select { |_, runs| runs.first[:group] == "six" && !runs.first[:missing] }.keys

    def mean_speed_up(configuration, baseline = "stock")
      ratios = six.map { |program| speed_up(program, configuration, baseline) }
      Bench.geometric_mean(ratios) if ratios.any? && ratios.all?
    end

    def mean_label = six.size == CUMOS_PROGRAMS ? MEAN : "geometric mean of #{six.size} of the six"

    private

    def runs(program, configuration) = programs[program].select { |record| record[:configuration] == configuration }

    def values(program, configuration, key)
      found = runs(program, configuration).map { |record| record[key] }
      found.all? ? found : []
    end

    def median(program, configuration, key) = Bench.median(values(program, configuration, key))

    def run_counts
      counts = programs.keys.product(configurations).map { |pair| values(*pair, :seconds).size }
      (counts - [0]).minmax.uniq.join(" to ")
    end

    # Everything against the first configuration, and whatever is not built on stock against tuned stock too.
    def comparisons
      baseline = configurations.include?("stock") ? "stock" : configurations.first
      against_tuned = configurations.include?("tuned") ? configurations - %w[stock tuned] : []
      ((configurations - [baseline]).product([baseline]) + against_tuned.product(["tuned"])).uniq
    end

    def times
      rows = programs.keys.map { |program| time_row(program) }
      means = [mean_label, *configurations.map { nil }, *comparisons.map { |pair| Table.ratio(mean_speed_up(*pair)) }]
      rows.insert(programs.keys.index(six.last) + 1, means) if six.any?
      Table.render(["program", *configurations, *comparisons.map { |pair| pair.join(" vs ") }, "results"], rows)
    end

    def time_row(program)
      [program, *configurations.map { |name| time_cell(program, name) },
       *comparisons.map { |pair| Table.ratio(speed_up(program, *pair)) }, Agreement.new(programs[program])]
    end

    def time_cell(program, configuration)
      seconds = values(program, configuration, :seconds)
      return runs(program, configuration).empty? ? "not run" : "failed" if seconds.empty?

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
      programs.keys.product(configurations).filter_map do |pair|
        times = %i[median_latency tail_latency].filter_map { |key| median(*pair, key) }
        next if times.empty?

        middle, tail = times.map { |seconds| Table.fixed(seconds * 1e3, 2) }
        "#{pair.join(" under ")}: requests took #{middle} ms at the median, and #{tail} ms at the 99th percentile."
      end
    end

    def failures
      @records.select { |record| record[:failure] }
              .map { |record| "#{record[:work]} failed under #{record[:configuration]}: #{record[:failure]}" }
    end
  end
end
