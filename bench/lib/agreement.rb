# frozen_string_literal: true

require_relative "bench"

module Bench
  # Whether all runs of one program gave the same answer. They must match to the last digit, unless
  # the first configuration (normally stock Cumo) does not even match itself.
  class Agreement
    # Single-precision sums that are added up in another order differ by about this much.
    ROUNDING = 1e-4
    # CuPy's kernels add up millions of elements in another order than Cumo's.
    CUPY_ROUNDING = 1e-3

    def initialize(records)
      in_cupy, records = records.partition { |record| record[:cupy] }
      @cupy_results = in_cupy.filter_map { |record| record[:result] }
      @results = records.filter_map { |record| record[:result] }
      baseline = records.find { |record| record[:result] }&.fetch(:configuration)
      @repeatable = records.filter_map { |record| record[:result] if record[:configuration] == baseline }.uniq.one?
    end

    def ok? = @results.empty? || (deviation <= (@repeatable ? 0 : ROUNDING) && cupy_agrees?)

    def to_s
      return "CuPy DIFFERS" unless @results.empty? || cupy_agrees?
      return "not compared" if @results.size < 2
      return "identical" if deviation.zero?

      "#{ok? ? "within" : "DIFFER by"} #{format("%.0e", deviation)}"
    end

    private

    def cupy_agrees? = @cupy_results.all? { |result| distance(@results.first, result) <= CUPY_ROUNDING }

    def deviation = @results.map { |result| distance(@results.first, result) }.max

    def distance(one, other)
      return Float::INFINITY if one[:files] != other[:files] || one[:numbers].size != other[:numbers].size

      one[:numbers].zip(other[:numbers]).map { |pair| relative_difference(*pair.map(&:to_f)) }.max
    end

    def relative_difference(one, other) = one == other ? 0.0 : (one - other).abs / [one.abs, other.abs].max
  end
end
