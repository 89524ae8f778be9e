# frozen_string_literal: true

require_relative "cumo_run"

module Bench
  # rake bench:tight. Finds the least limit at which stock Cumo finishes every run of a program, and compares
  # the configurations there.
  class TightRun < CumoRun
    STEP = 16 * MIB
    FIRST_TRY = 256 * MIB

    # The least multiple of STEP, up to `most`, for which the block is true; or nil. It doubles, then bisects.
    def self.least_limit(most, &)
      low = 0
      high = [FIRST_TRY, most].min
      until yield(high)
        return if high == most

        low = high
        high = [2 * high, most].min
      end
      ((low + STEP)...high).step(STEP).to_a.bsearch(&) || high
    end

    def initialize(folder)
      super
      @programs.select! { |program| program.name == "decoding" } unless Bench.option("BENCH_PROGRAMS")
      @configurations.reject! { %w[tuned scope cupy].include?(_1.name) } unless Bench.option("BENCH_CONFIGS")
      @stock = @configurations.find { _1.name == "stock" } or raise Error, "bench:tight needs stock in BENCH_CONFIGS"
    end

    private

    # The search takes one run for each limit. The alternating runs then confirm it, or move up a step.
    def measure(program)
      least = self.class.least_limit(Limit.bytes) { |limit| stock_fits?(program, limit) }
      records = least&.step(Limit.bytes, STEP)&.lazy&.filter_map { |limit| compare(program, limit) }&.first
      @results.concat(records || raise(Error, "stock Cumo does not finish #{program.name} under any limit allowed"))
    end

    def stock_fits?(program, limit)
      record = @runner.record(program, @stock, limit:)
      Bench.say "#{label(program, limit)}: #{progress(record)}"
      record.key?(:result)
    end

    # Gives nil as soon as stock fails.
    def compare(program, limit)
      records = []
      alternate(program.dup.tap { _1.name = label(program, limit) }, limit:) do |record|
        return nil if record[:configuration] == @stock.name && !record[:result]

        records << record
      end
      records
    end

    def label(program, limit) = "#{program.name} in #{Table.mib(limit)} MiB"
  end
end
