# frozen_string_literal: true

require_relative "../test_helper"
require_relative "captures"
require_relative "driver_answers"
require_relative "stream_stress"

# The fake's side of what test/gpu asks of a card.
class FakeDriverAnswersTest < CumoPoolTest
  parallelize_me!

  include Robustness::Captures
  include Robustness::DriverAnswers

  def test_threads_and_streams_share_a_small_pool
    result = run_command(*Robustness::StreamStress.command(steps: 600))
    assert_predicate result.status, :success?, result.stdout + result.stderr
    assert_empty result.stderr
  end
end
