# frozen_string_literal: true

require "open3"
require_relative "../support/gpu_budget"
require_relative "stream_stress"

module Robustness
  # Runs StreamStress under compute-sanitizer's memcheck.
  module Sanitizer
    OPTIONS = %w[--tool memcheck --report-api-errors all --print-limit 0 --show-backtrace no].freeze
    # Questions whose answer is a status other than success. Every other failed call counts.
    ANSWERS = [/CUDA_ERROR_NOT_READY .* cuEventQuery/, /CUDA_ERROR_INVALID_CONTEXT .* cuCtxGetId/].freeze
    # One byte past the end, still inside the page: only the sanitizer can notice it.
    OVERRUN = "d = TestSupport.driver; d.fill(d.allocate(100), 101, 0); d.status(:cuCtxSynchronize)"

    class << self
      def run(seconds)
        output, = watch(RbConfig.ruby, "-r", File.expand_path("../support/helpers", __dir__), "-e", OVERRUN)
        abort "#{output}\ncompute-sanitizer missed a planted overrun" unless output.include?("Invalid __global__ write")

        output, status = watch(*StreamStress.command(steps: 1 << 30, seconds:))
        puts output.lines.reject { answer?(_1) || _1.match?(/\A=+\s*\z/) }.first(60)
        errors = errors_in(output)
        abort "The stress run ended with #{status} and #{errors.inspect} errors" unless status.success? && errors&.zero?
        puts "Clean under compute-sanitizer, which did catch a planted overrun."
      end

      # nil if the sanitizer did not get as far as its summary.
      def errors_in(output)
        total = output[/^=+ ERROR SUMMARY: (\d+) error/, 1]
        total && (Integer(total) - output.lines.count { answer?(_1) })
      end

      private

      def answer?(line) = line.include?("Program hit") && ANSWERS.any? { _1.match?(line) }

      def watch(*command)
        Open3.capture2e(TestSupport::GpuBudget.share(1), program, *OPTIONS, *command)
      end

      def program
        folders = [*ENV.fetch("PATH").split(":"), "#{ENV.fetch("CUDA_HOME", "/usr/local/cuda")}/bin"]
        folders.map { File.join(_1, "compute-sanitizer") }.find { File.executable?(_1) } or
          abort "compute-sanitizer is not on PATH; it comes with the CUDA toolkit"
      end
    end
  end
end
