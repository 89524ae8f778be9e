# frozen_string_literal: true

require_relative "family"

module CumoPool
  # Profiles a whole process, and writes its page at the end and on a signal. Nothing that goes wrong
  # here may change what the program does, or its exit status.
  class ProcessReport
    PATH = "CUMO_MEMORY_POOL_REPORT"
    SIGNAL = "CUMO_MEMORY_POOL_REPORT_SIGNAL"
    # Tells the programs that this one starts that the path is taken.
    OWNER = "CUMO_MEMORY_POOL_REPORT_OWNER"

    # Gives a forked child profiles of its own. A daemon takes its parent's place.
    module Forking
      def _fork = super.tap { |pid| ProcessReport.all.each { _1.restart(child: true) } if pid.zero? }
      def daemon(...) = super.tap { ProcessReport.all.each(&:restart) }
    end

    @all = []

    class << self
      attr_reader :all

      def start_from_environment
        path = Family.path(PATH) or return
        report = start(path, child: Family.child?(OWNER, path))
        at_exit { report.finish($!) } # rubocop:disable Style/SpecialGlobalVars -- English would add globals
      end

      def start(path, child: false)
        Process.singleton_class.prepend(Forking)
        new(path, child).tap { all << _1 }
      end

      def say(text)
        $stdout.flush unless $stdout.is_a?(IO) && $stdout.closed?
        $stderr.write(text)
      rescue IOError, SystemCallError
        nil
      end
    end

    def initialize(path, child)
      @path = path
      @title = Text.command
      restart(child:)
      say("cumo_pool: cannot write #{Text.printable(path)}: its folder does not exist\n") unless folder?
      listen(ENV.fetch(SIGNAL, ""))
    end

    def restart(child: @child)
      @child = child
      @lock = Mutex.new
      @profiler = Profiler.start
    end

    # +error+ is what ended the program. A child that allocated nothing leaves no page. The block prints
    # the profile, and the holders are then printed after it.
    def finish(error)
      reporting do
        profile = @profiler.finish
        @profiler = nil
        next if @child && profile.allocations.zero?

        printing = block_given? && !@child
        yield profile if printing
        write(profile, ending(error), printing:)
      end
    end

    private

    def say(text) = self.class.say(text)
    def folder? = File.directory?(File.dirname(@path))

    # A trap can take no lock and load no file, so a thread does the work.
    def listen(signal)
      return if signal.empty?

      earlier = trap(signal) do |number|
        Thread.new { reporting { write(@profiler.so_far, nil) } }
        earlier.call(number) if earlier.respond_to?(:call)
      end
    rescue ArgumentError, SystemCallError => e
      say("cumo_pool: #{SIGNAL}: #{e.message}\n")
    end

    def reporting
      @lock.synchronize { yield if @profiler }
    rescue StandardError, LoadError => e
      say("cumo_pool: could not finish the report: #{e.message}\n")
    end

    def write(profile, ending, printing: false)
      holders = holders_for(profile, printing ? profile.lines : profile.growing)
      say("\nWhat holds it:\n#{ProfileText.holders(holders).map { "  #{_1}\n" }.join}") if printing && holders.any?
      path = @child ? Family.own_name(@path) : @path
      # Only now: json loaded earlier would pin its version before the program's Bundler chose one.
      require_relative "report"
      Report.of_run(profile, @title, ending:, holders:).write(path)
      say("\nWrote #{Text.printable(path)}\n")
    end

    # Walking the heap is worth its time only if the +lines+ of interest still hold something, and never worth the page.
    def holders_for(profile, lines)
      lines.any? { _1.referenced_bytes.positive? } ? CumoPool.holders(profile) : []
    rescue StandardError => e
      say("cumo_pool: the report has no holders: #{e.message}\n")
      []
    end

    def ending(error)
      case error
      when nil then nil
      when SystemExit then "The program exited with status #{error.status}." unless error.success?
      else "The program ended with #{error.class}: #{Text.printable(error.message, lines: true)}"
      end
    end
  end
  private_constant :ProcessReport
end
