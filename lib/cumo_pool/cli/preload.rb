# frozen_string_literal: true

limit_is_an_option = ENV.delete("CUMO_POOL_RUN_LIMIT")
begin
  require_relative "../../cumo_pool"
rescue ArgumentError, LoadError => e
  $stderr.write("cumo-pool: #{limit_is_an_option ? e.message.sub("CUMO_MEMORY_POOL_LIMIT", "--limit") : e.message}\n")
  exit 2
end

# `cumo-pool run` has Ruby load this file ahead of the user's program, so these exit handlers run after the program's.
module CumoPool
  page = ENV.delete("CUMO_POOL_RUN_REPORT")
  ProcessReport.new(page, false, prints: true) if page

  pid = Process.pid
  at_exit do
    Text.say("\n#{CumoPool.summary}") if Process.pid == pid
  rescue StandardError => e # It must not change the exit status.
    Text.warning("could not finish the summary: #{e.message}")
  end
end
