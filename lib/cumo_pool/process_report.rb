# frozen_string_literal: true

require_relative "family"
require_relative "holders/watch"

module CumoPool
  # Profiles a whole process, and writes its page at the end and on a signal. Nothing that goes wrong
  # here may change what the program does, or its exit status.
  class ProcessReport
    # Past this many a list is no longer read.
    HOLDERS = 6

    # With +prints+, it also prints the lines, the verdict and the holders.
    def initialize(path, child, prints: false)
      @path = path
      @title = Text.command
      restart(child)
      Text.warning("cannot write #{path}: its folder does not exist") unless File.directory?(File.dirname(path))
      listen(ENV.fetch("CUMO_MEMORY_POOL_REPORT_SIGNAL", ""))
      Family.after_fork { |daemon| restart(@child || !daemon) }
      at_end { |error| write(error, prints: prints && !@child) }
    end

    private

    def restart(child)
      @child = child
      @lock = Mutex.new
      @profiler = Profiler.new(wants_holders: true)
      @watch = HolderWatch.new(@profiler)
    end

    # Minitest runs its tests in an exit handler, which comes after any that is set later, unless the program failed.
    def at_end(&block)
      has_tests = $LOADED_FEATURES.any? { _1.end_with?("minitest/autorun.rb") }
      at_exit do
        error = $! unless $!.is_a?(SystemExit) && $!.success? # rubocop:disable Style/SpecialGlobalVars -- no English
        has_tests && !error ? ::Minitest.after_run { block.call(nil) } : block.call(error)
      end
    end

    # A trap can take no lock and load no file, so a thread does the work.
    def listen(signal)
      return if signal.empty?

      earlier = trap(signal) do |number|
        Thread.new { write(nil) }
        earlier.call(number) if earlier.respond_to?(:call)
      end
    rescue ArgumentError, SystemCallError => e
      Text.warning("CUMO_MEMORY_POOL_REPORT_SIGNAL: #{e.message}")
    end

    # +error+ is what ended the program. A child that allocated nothing leaves no page.
    def write(error, prints: false)
      @lock.synchronize do
        profile = @profiler.so_far
        next if @child && profile.allocations.zero?

        verdict, holders = findings(profile, error, prints)
        Text.say("\n#{ProfileText.table(profile, 10)}\n#{verdict}\n") if prints
        Text.say("\nWhat holds it:\n#{holders.map { "  #{_1}\n" }.join}") if prints && holders.any?
        path = @child ? Family.own_name(@path) : @path
        Report.of_run(profile, @title, verdict:, holders:, alarm: ending(error)).write(path)
        Text.say("\nWrote #{Text.printable(path)}\n")
      end
    rescue StandardError, LoadError => e
      Text.warning("could not finish the report: #{e.message}")
    end

    # The verdict, and a line for each of the first holders.
    def findings(profile, error, prints)
      holders, variable = @watch.result(profile, error) if prints || profile.recording[:suspects].any?
      rest = Array(holders).drop(HOLDERS)
      more = "and #{Text.count(rest.size)} more, with #{Text.bytes(rest.sum(&:bytes))}" if rest.any?
      [ProfileText.verdict(profile, variable), [*holders&.first(HOLDERS), *more].map(&:to_s)]
    rescue StandardError => e
      Text.warning("the report has no holders: #{e.message}")
      [profile.verdict, []]
    end

    def ending(error)
      return "The program exited with status #{error.status}." if error.is_a?(SystemExit)

      "The program ended with #{error.class}: #{Text.printable(error.message, lines: true)}" if error
    end
  end
  private_constant :ProcessReport
end
