# frozen_string_literal: true

require_relative "bench"

module Bench
  # The alternating runs of one program or call, under all configurations.
  class Timings
    attr_reader :records

    def initialize(records)
      @records = records
    end

    def runs(configuration) = records.select { |record| record[:configuration] == configuration }

    # Empty unless every run has a value, so that a failure cannot improve a figure.
    def values(configuration, key = :seconds)
      found = runs(configuration).map { |record| record[key] }
      found.all? ? found : []
    end

    def median(configuration, key = :seconds) = Bench.median(values(configuration, key))

    # How many times faster than `baseline`, by the medians; nil unless both did all the work.
    def speed_up(configuration, baseline)
      median(baseline) / median(configuration) if complete?(configuration) && complete?(baseline)
    end

    # The same for each round of runs on its own.
    def speed_ups(configuration, baseline)
      return [] unless speed_up(configuration, baseline)

      values(baseline).zip(values(configuration)).filter_map { |slow, fast| slow.fdiv(fast) if fast }
    end

    private

    def complete?(configuration) = values(configuration).any? && values(configuration, :failed_requests).sum.zero?
  end
end
