# frozen_string_literal: true

require "fileutils"
require "rbconfig"
require_relative "gpu_budget"

module TestSupport
  # Runs the test files of a Cumo checkout, unedited, each in a process of its own.
  class CumoSuite
    Run = Struct.new(:file, :mode, :log, :status) do
      def output = @output ||= File.read(log).scrub
      def summary = output.scan(/^\d+ tests, .*/).last || "no summary (#{status})"
      def allocations = output[/^cumo_pool allocations: (\d+)/, 1]&.to_i
      def broken_tests = output.scan(/^(?:Failure|Error): (.*?\([\w:]+\))/).flatten.uniq
      def finished? = summary.match?(/\A[1-9]/) && status.exited?
      def passed? = finished? && status.success?
    end

    LIB = File.expand_path("../../lib", __dir__)
    LOGS = File.expand_path("../../tmp/cumo_suite", __dir__)
    # cuDNN is optional in Cumo. The one test faults in stock Cumo, which spoils every test after it.
    LEFT_OUT_FILES = %w[cudnn_test.rb].freeze
    LEFT_OUT_TEST = "test_zero_dimensional_view_is_contiguous"
    # Fails now and then in stock Cumo, so its result is shown and decides nothing.
    FLAKY_FILES = %w[ractor_test.rb].freeze

    # The first at_exit runs last, after the one in which test-unit runs the tests. Cumo's helper
    # requires pry and its tests never use it, so it need not be installed.
    MAIN = <<~'RUBY'
      at_exit { puts "cumo_pool allocations: #{CumoPool.stats[:allocations]}" if defined?(CumoPool) && CumoPool.attached? }
      $LOADED_FEATURES << "pry.rb" if Gem.find_files("pry.rb").empty?
      load($0 = ARGV.shift)
    RUBY

    def initialize(checkout, jobs:, seconds:, stock:, only: nil)
      @checkout = File.expand_path(checkout)
      @files = Dir.glob("**/*_test.rb", base: File.join(@checkout, "test")).grep(/#{only}/) - LEFT_OUT_FILES
      raise ArgumentError, "found no test files to run under #{@checkout}/test" if @files.empty?
      raise ArgumentError, "JOBS must be at least 1, not #{jobs}" unless jobs.positive?

      @jobs = jobs
      @seconds = seconds
      @modes = stock ? %i[gem stock] : %i[gem]
    end

    # Prints a line per run. True if nothing fails with the gem, but for what also fails in stock Cumo.
    def run
      FileUtils.mkdir_p(LOGS)
      largest_first = @files.sort_by { -File.size(File.join(@checkout, "test", _1)) }
      queue = Queue.new(largest_first.product(@modes)).close
      runs = Array.new(@jobs) { Thread.new { drain(queue) } }.flat_map(&:value)
      failed = runs.group_by(&:file).except(*FLAKY_FILES).reject { |_, both| acceptable?(*both.sort_by(&:mode)) }
      puts "Logs are in #{LOGS}"
      puts failed.empty? ? "Cumo's tests pass with the gem." : "Failed: #{failed.keys.join(", ")}"
      failed.empty?
    end

    private

    def drain(queue)
      runs = []
      while (job = queue.pop)
        runs << run_file(*job).tap { report(_1) }
      end
      runs
    end

    def run_file(file, mode)
      log = File.join(LOGS, "#{file.tr("/", "_")}.#{mode}.log")
      command = ["timeout", "--kill-after=5", @seconds.to_s, RbConfig.ruby, "-Ilib", "-e", MAIN,
                 File.join(@checkout, "test", file), "--ignore-name=#{LEFT_OUT_TEST}"]
      pid = Process.spawn(env(mode), *command, chdir: @checkout, in: File::NULL, %i[out err] => [log, "w"])
      Run.new(file, mode, log, Process.wait2(pid).last)
    end

    # Some of Cumo's tests start a child, so each job counts as two processes.
    def env(mode)
      budget = GpuBudget.share(2 * @jobs)
      return budget if mode == :stock

      budget.merge("RUBYLIB" => [LIB, *ENV.fetch("RUBYLIB", nil)].join(":"),
                   "RUBYOPT" => "#{ENV.fetch("RUBYOPT", "")} -rcumo_pool")
    end

    def report(run)
      origin = run.allocations ? "#{run.allocations} allocations from the gem" : "not attached" if run.mode == :gem
      puts ["#{run.file.ljust(30)} #{run.mode.name.ljust(5)} #{[run.summary, *origin].join("; ")}",
            *run.broken_tests.first(10).map { "    #{_1}" }].join("\n")
      $stdout.flush
    end

    def acceptable?(ours, stock = nil)
      return false unless ours.allocations && ours.finished?
      return true if ours.passed?

      stock && ours.broken_tests.any? && (ours.broken_tests - stock.broken_tests).empty?
    end
  end
end
