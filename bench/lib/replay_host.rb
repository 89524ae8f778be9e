# frozen_string_literal: true

# The process that one pool is timed in:
#
#   ruby replay_host.rb HARNESS PEER RESULTS JOB...
#
# A job is a load file, or a load file, "@" and a number of threads. RESULTS gets a line of JSON for
# the pool and then one for each job, so whatever finished outlives a crash.
require "fiddle"

harness_path, peer, results_path, *jobs = ARGV
abort "cumo_pool is loaded, so Cumo's own pool cannot be measured" if defined?(Cumo) && defined?(CumoPool::Error)

harness = Fiddle::Handle.new(harness_path)
results = File.open(results_path, "w").tap { |file| file.sync = true }

# The GVL stays held, because Cumo calls Ruby when it runs out of memory.
call = lambda do |name, path, *numbers|
  types = [Fiddle::TYPE_VOIDP] + numbers.map { Fiddle::TYPE_SIZE_T }
  function = Fiddle::Function.new(harness[name], types, Fiddle::TYPE_VOIDP, need_gvl: true)
  answer = function.call("#{path}\0", *numbers).to_s
  abort answer.delete_prefix("!").lines.first if answer.start_with?("!")
  results.puts answer
end

call.call("replay_open", peer, Integer(ENV.fetch("BENCH_LIMIT_BYTES")))
jobs.each do |job|
  threaded = job.match(/@(\d+)\z/)
  threaded ? call.call("replay_threads", threaded.pre_match, Integer(threaded[1])) : call.call("replay_load", job)
end
