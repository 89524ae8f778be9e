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
      def allocations = output[/^cumo_pool:.* allocations (\d+)/, 1]&.to_i
      def collections = output[/^cumo_pool:.* minor_collections (\d+)/, 1]&.to_i
      def broken_tests = output.scan(/^(?:Failure|Error): (.*?\([\w:]+\))/).flatten.uniq
      def finished? = summary.match?(/\A[1-9]/) && status.exited?
      def passed? = finished? && status.success?
    end

    LIB = File.expand_path("../../lib", __dir__)
    LOGS = File.expand_path("../../tmp/cumo_suite", __dir__)
    # cuDNN is optional in Cumo.
    LEFT_OUT_FILES = %w[cudnn_test.rb].freeze
    # These fault in stock Cumo, which spoils every test after them. All but the first have a kernel
    # read a frozen String in place, and so fault wherever the card cannot read ordinary host memory.
    LEFT_OUT_TESTS = Regexp.union(
      "test_zero_dimensional_view_is_contiguous", "test: frozen string", "store_binary of a frozen string",
      "from_binary over a recycled chunk", "marshal_load rejects a malformed stream"
    )
    # Fails now and then in stock Cumo, so its result is shown and decides nothing.
    FLAKY_FILES = %w[ractor_test.rb].freeze

    # The first at_exit runs last, after the one in which test-unit runs the tests. Cumo's helper
    # requires pry and its tests never use it, so it need not be installed.
    MAIN = <<~'RUBY'
      at_exit { puts "cumo_pool: #{CumoPool.stats.to_a.join(" ")}" if defined?(CumoPool) && CumoPool.attached? }
      $LOADED_FEATURES << "pry.rb" if Gem.find_files("pry.rb").empty?
      CumoPool.const_get(:Native).collect_eagerly if ARGV.shift == "eager"
      load($0 = ARGV.shift)
    RUBY

    # Beside :gem, the modes are :stock, and :eager for a collection at every safe point.
    def initialize(checkout, jobs:, seconds:, modes:, only: nil)
      @checkout = File.expand_path(checkout)
      @files = Dir.glob("**/*_test.rb", base: File.join(@checkout, "test")).grep(/#{only}/) - LEFT_OUT_FILES
      raise ArgumentError, "found no test files to run under #{@checkout}/test" if @files.empty?
      raise ArgumentError, "JOBS must be at least 1, not #{jobs}" unless jobs.positive?

      @jobs = jobs
      @seconds = seconds
      @modes = modes
    end

    # Prints a line per run. True if nothing fails with the gem, but for what also fails in stock Cumo.
    def run
      FileUtils.mkdir_p(LOGS)
      queue = Queue.new(@files.sort_by { -File.size(File.join(@checkout, "test", _1)) }).close
      runs = Array.new(@jobs) { Thread.new { drain(queue) } }.flat_map(&:value)
      failed = runs.group_by(&:file).except(*FLAKY_FILES).select { |_, modes| broken?(modes) }
      puts "Logs are in #{LOGS}"
      puts failed.empty? ? "Cumo's tests pass with the gem." : "Failed: #{failed.keys.join(", ")}"
      failed.empty?
    end

    private

    # Two runs of one file would share a cache folder, so a job takes all of a file's modes in turn.
    def drain(queue)
      runs = []
      while (file = queue.pop)
        @modes.each { |mode| runs << run_file(file, mode).tap { report(_1) } }
      end
      runs
    end

    def run_file(file, mode)
      log = File.join(LOGS, "#{file.tr("/", "_")}.#{mode}.log")
      command = ["timeout", "--kill-after=5", @seconds.to_s, RbConfig.ruby, "-Ilib", "-e", MAIN, mode.name,
                 File.join(@checkout, "test", file), "--ignore-name=/#{LEFT_OUT_TESTS.source}/"]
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
      counts = "#{run.allocations} allocations from the gem, #{run.collections} collections" if run.allocations
      origin = counts || "not attached" unless run.mode == :stock
      puts ["#{run.file.ljust(30)} #{run.mode.name.ljust(5)} #{[run.summary, *origin].join("; ")}",
            *run.broken_tests.first(10).map { "    #{_1}" }].join("\n")
      $stdout.flush
    end

    def broken?(runs)
      stock, ours = runs.partition { _1.mode == :stock }
      !ours.all? { acceptable?(_1, stock.first) }
    end

    def acceptable?(ours, stock)
      return false unless ours.allocations && ours.finished?
      return true if ours.passed?

      stock && ours.broken_tests.any? && (ours.broken_tests - stock.broken_tests).empty?
    end
  end
end
