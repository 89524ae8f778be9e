# frozen_string_literal: true

require "cumo_pool"
require_relative "scenario"

module Robustness
  # Plays a scene once for each of its driver calls and each way to fail, each time in a fresh fork.
  class Sweep
    include TestSupport::Helpers

    # Out of memory, a sticky error, and a code that no driver has yet.
    FAULTS = [:out_of_memory, :illegal_address, 54_321].product([false, true]).freeze
    HANG_SECONDS = 60

    def initialize(scene)
      @scene = scene
      driver.heal # loads Fiddle once, not in every fork
    end

    # Tries one in `stride` of the cases. Returns how many it tried, and what went wrong.
    def run(stride, seed)
      calls = Integer(apart { play.then { driver.calls } })
      cases = [*1..calls].product(FAULTS).shuffle(random: Random.new(seed))
      cases = cases.first((cases.size + stride - 1) / stride).sort_by(&:first)
      failures = cases.filter_map do |nth, (error, for_good)|
        outcome = apart { attempt(nth:, error:, for_good:) }
        "call #{nth} of #{calls} fails with #{error}#{" for good" if for_good}: #{outcome}" unless outcome == "fine"
      end
      [cases.size, failures]
    end

    private

    def play = Scenario.new.tap { _1.public_send(@scene) }

    def attempt(**fault)
      driver.inject(**fault)
      scenario = play
      driver.heal
      return "the fault never struck" if driver.faults_fired.zero?
      # No context can be popped while every call fails.
      return "a context was left pushed" if driver.context_depth > 1 && !fault[:for_good]

      scenario.verify
      "fine"
    end

    # The block's value as a String, or how its process ended.
    def apart(&)
      reader, writer = IO.pipe
      waiter = Process.detach(fork { report_to(writer, &) })
      writer.close
      Process.kill(:KILL, waiter.pid) unless waiter.join(HANG_SECONDS)
      waiter.value.success? ? reader.read : waiter.value.to_s
    ensure
      reader.close
    end

    def report_to(writer)
      writer.print yield
    rescue Exception => e # rubocop:disable Lint/RescueException
      writer.print "#{e.message} (#{e.class}) at #{e.backtrace.grep(/scenario/).first(3).map { _1[/\w+\.rb:\d+/] }}"
    ensure
      exit!(0)
    end
  end
end
