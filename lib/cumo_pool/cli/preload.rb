# frozen_string_literal: true

limit_is_an_option = ENV.delete("CUMO_POOL_RUN_LIMIT")
begin
  require_relative "../../cumo_pool"
rescue ArgumentError, LoadError => e
  $stderr.write("cumo-pool: #{limit_is_an_option ? e.message.sub("CUMO_MEMORY_POOL_LIMIT", "--limit") : e.message}\n")
  exit 2
end

# `cumo-pool run` has Ruby load this file ahead of the user's program.
module CumoPool
  # Watches a whole program, and reports on standard error when it ends.
  class RunWatcher
    def initialize(report_path)
      @pid = Process.pid
      @report = report_path && ProcessReport.start(report_path)
    end

    # +error+ is what ended the program. Nothing raised here may change its exit status.
    def finish(error)
      return summarize unless @report

      @report.finish(error) do |profile|
        summarize
        ProcessReport.say("\n#{profile}")
      end
    end

    private

    def summarize
      ProcessReport.say("\n#{CumoPool.summary}") if Process.pid == @pid
    rescue StandardError => e
      ProcessReport.say("cumo-pool: could not finish the summary: #{e.message}\n")
    end
  end
  private_constant :RunWatcher

  watcher = RunWatcher.new(ENV.delete("CUMO_POOL_RUN_REPORT"))
  # The first handler to be registered is the last to run.
  at_exit { watcher.finish($!) } # rubocop:disable Style/SpecialGlobalVars -- English would add globals to the program
end
