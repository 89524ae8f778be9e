# frozen_string_literal: true

begin
  require_relative "../../cumo_pool"
rescue ArgumentError, LoadError => e
  $stderr.write("cumo-pool: #{e.message}\n")
  exit 2
end

# `cumo-pool run` has Ruby load this file ahead of the user's program.
module CumoPool
  # Watches a whole program, and reports on standard error when it ends.
  class RunWatcher
    def initialize(report_path, command)
      @report_path = report_path
      @command = command
      @pid = Process.pid
      @profiler = report_path && Profiler.new
    end

    # +error+ is what ended the program. Nothing raised here may change its exit status.
    def finish(error)
      return unless Process.pid == @pid

      profile = @profiler&.finish
      say("\n#{CumoPool.summary}")
      report(profile, error) if profile
    rescue StandardError, LoadError => e
      say("cumo-pool: could not finish the report: #{e.message}\n")
    end

    private

    def report(profile, error)
      say("\n#{profile}")
      # Only now: json loaded earlier would pin its version before the program's Bundler chose one.
      require_relative "../report"
      Report.of_run(profile, @command, ending(error)).write(@report_path)
      say("\nWrote #{Text.printable(@report_path)}\n")
    end

    def ending(error)
      case error
      when nil then nil
      when SystemExit then "The program exited with status #{error.status}." unless error.success?
      else "The program ended with #{error.class}: #{Text.printable(error.message)}"
      end
    end

    def say(text)
      $stdout.flush unless $stdout.is_a?(IO) && $stdout.closed?
      $stderr.write(text)
    rescue IOError, SystemCallError
      nil
    end
  end
  private_constant :RunWatcher

  command = [Process.argv0, *ARGV].map { Text.printable(_1) }.join(" ")
  watcher = RunWatcher.new(ENV.delete("CUMO_POOL_RUN_REPORT"), command)
  # The first handler to be registered is the last to run.
  at_exit { watcher.finish($!) } # rubocop:disable Style/SpecialGlobalVars -- English would add globals to the program
end
