# frozen_string_literal: true

require_relative "../test_helper"
require_relative "sizing"

class SizingTest < CumoPoolTest
  include Sizing

  parallelize_me!

  def test_memory_that_only_the_stack_holds_is_not_called_live_data
    in_child(<<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "256MiB" })
      ask = -> { assert_raises(Cumo::CUDA::OutOfMemoryError) { cumo_array(100 * MIB) } }
      error = Cumo::StandIn.on_the_stack(-> { cumo_array(200 * MIB) }, ask)
      assert_match(/: 200 MiB is held only by the stack.*CumoPool.fits\\?/, error.message)
      refute_match(/live data/, error.message)
      assert_operator error.live_bytes, :<, MIB
    RUBY
  end
end
