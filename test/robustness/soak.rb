# frozen_string_literal: true

require "cumo"
require "cumo_pool"
require_relative "program"

module Robustness
  # Random programs for a long time, on the fake driver. Host memory must stay flat.
  class Soak
    include TestSupport::Helpers

    STAGES = 20
    STEPS = 20_000
    # Small blocks, so that the time goes to the gem and not to copying.
    BITS = 10
    CALM = 200
    # What malloc and Ruby's heap may wander by. A leak of one byte in four operations exceeds it.
    SLACK = 16 * MIB

    def initialize(operations, seed)
      @target = operations
      shared = { allocators: Program.allocators, mailbox: Thread::Queue.new, bits: BITS, calm: CALM }
      @programs = Array.new(3) { Program.new(seed + _1, **shared) }
      @rounds = 0
    end

    def run
      early, *, late = (1..STAGES).map { stage(@target * _1 / STAGES) }.each_slice(STAGES / 4).map(&:max)
      checks = @programs.sum { _1.finish.checks }
      puts "#{operations} operations, #{checks} blocks checked, #{driver.complaints.size} complaints; " \
           "resident: #{early / MIB} MiB in the first quarter, #{late / MIB} MiB in the last"
      abort "Host memory grew" if late > early + SLACK
      abort "The fake driver complained" unless driver.complaints.empty?
    end

    private

    def operations = @programs.sum(&:operations)

    def stage(goal)
      round while operations < goal
      check_invariants
      resident_bytes.tap { puts "#{operations} operations, #{_1 / MIB} MiB resident" }
    end

    # Threads that contend for the GVL are slow, so mostly they take turns.
    def round
      together = ((@rounds += 1) % 10).zero?
      threads = @programs.map do |program|
        Thread.new { program.run(together ? STEPS / 10 : STEPS) }.tap { _1.join unless together }
      end
      threads.each(&:join)
    end
  end
end

$stdout.sync = true
Robustness::Soak.new(Integer(ARGV.fetch(0)), Integer(ARGV.fetch(1))).run
