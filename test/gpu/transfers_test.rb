# frozen_string_literal: true

require_relative "gpu_helper"
require_relative "../support/transfer_checks"

class TransfersOnGpuTest < GpuTest
  include TransferChecks

  def test_a_count_gets_a_page
    in_child(<<~RUBY, cumo: true)
      GC.disable
      mask = Cumo::SFloat.new(256).seq > 9
      assert_equal 246, mask.count_true.to_i
      assert_includes CumoPool.snapshot.flat_map { _1[:blocks] }.select { _1[:state] == :used }.map { _1[:size] }, 4096
    RUBY
  end
end
