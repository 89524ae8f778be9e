# frozen_string_literal: true

require_relative "gpu_helper"
require_relative "../robustness/stream_stress"

# The run of `rake test:sanitize` at full speed, where kernels of different streams overlap.
class StressTest < GpuTest
  def test_threads_and_streams_share_a_small_pool
    result = run_command(*Robustness::StreamStress.command(steps: 1000))
    assert_predicate result.status, :success?, result.stdout + result.stderr
    assert_empty result.stderr
  end
end
