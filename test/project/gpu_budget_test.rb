# frozen_string_literal: true

require_relative "../test_helper"
require_relative "../support/gpu_budget"

class GpuBudgetTest < CumoPoolTest
  def share(processes, limit, cap = nil)
    env = { "CUMO_MEMORY_POOL_LIMIT" => limit, "MANAGED_CAP_MIB" => cap }.compact
    TestSupport::GpuBudget.share(processes, env).values
  end

  def test_no_setting_takes_the_budget_past_eight_gib
    [nil, "", "9GiB", "1TiB", "90%", "lots"].each { assert_equal %w[4096MiB 4096], share(2, _1, "100000") }
  end

  def test_a_lower_setting_is_shared_out
    assert_equal %w[384MiB 256], share(4, "1.5GiB", "1024")
  end
end
