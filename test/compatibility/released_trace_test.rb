# frozen_string_literal: true

require_relative "../test_helper"
require_relative "../observe/command_line"

# A trace of format version 1, and what the release that wrote it made of it. Never edit those two files.
class ReleasedTraceTest < CumoPoolTest
  include CommandLine

  def test_a_released_trace_replays_with_the_same_figures
    released = JSON.parse(File.read(File.join(__dir__, "replay.json")))
    # The others depend on how the pool buys segments.
    facts = %w[allocations frees peak_live_bytes peak_used_bytes fits]
    assert_equal released.fetch_values(*facts), replay_json(File.join(__dir__, "trace.csv")).fetch_values(*facts)
  end
end
