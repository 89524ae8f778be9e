# frozen_string_literal: true

# The process that Cumo calls are timed in, with Cumo (and perhaps the gem) already required:
#
#   ruby calls_host.rb MILLISECONDS CALL@SHAPE...
#
# It prints a line of JSON for each call as it goes, so whatever finished outlives a crash.
require "json"
require_relative "call"
require_relative "loaded"

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

# Repeats the block for about `seconds`, and gives the mean time of a turn. It waits for the card after each
# batch, and a batch at most doubles the turns so far, so queued kernels cannot run far past the end.
def seconds_a_turn(seconds, &)
  start = now
  turns = 0
  batch = 1
  loop do
    batch.times(&)
    Cumo::CUDA::Runtime.cudaDeviceSynchronize
    turns += batch
    elapsed = now - start
    return elapsed / turns if elapsed >= seconds

    batch = ((seconds - elapsed) * turns / elapsed).ceil.clamp(1, turns)
  end
end

def measure(call, seconds)
  operands = Bench::Operands.new(call.rows, call.columns)
  turn = proc do
    operands.a + 1 # rubocop:disable Lint/Void -- the kernel that keeps the input on the card
    operands.instance_exec(&call.work)
  end
  # The first turn makes the operands and loads the kernels.
  seconds_a_turn(0, &turn)
  seconds_a_turn(seconds / 4, &turn)
  { seconds: seconds_a_turn(seconds, &turn) }
rescue StandardError => e
  { failure: "#{e.class}: #{e.message[/.*/]}" }
end

milliseconds, *ids = ARGV
calls = Bench::Calls.all.to_h { |call| [call.id, call] }
$stdout.sync = true
ids.each do |id|
  puts JSON.generate(measure(calls.fetch(id), Float(milliseconds) / 1000).merge(Bench::Loaded.versions))
end
