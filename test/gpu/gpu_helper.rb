# frozen_string_literal: true

# Tests on a real card inherit from GpuTest, which has the interface described in ../test_helper.rb
# with these differences:
#
#   - `driver` is the real one, so it has none of the fake's controls;
#   - `cumo: true` is the Cumo that `require` finds, and skips the test where there is none;
#   - every test is skipped on a machine with no card;
#   - this process and one child at a time each get half of 8 GiB, and a child cannot be given more.
#
# The gem is loaded here, and Cumo is not. Use plain device memory unless managed memory is the point.

abort "test/gpu runs apart from the other tests: use rake test:gpu" if defined?(CumoPoolTest)

require "fiddle"
require "minitest/autorun"
require_relative "../support/child"
require_relative "../support/gpu_budget"
require_relative "../support/helpers"

class GpuTest < Minitest::Test
  include TestSupport::Child
  include TestSupport::Helpers

  BUDGET = TestSupport::GpuBudget.share(2).freeze
  ENV.update(BUDGET)

  def self.parallelize_me! = raise("GPU tests run one at a time, to stay within their memory budget")

  def self.missing_card
    "no CUDA device" if TestSupport.driver.device_count.zero?
  rescue Fiddle::DLError, TestSupport::Driver::Error => e
    "no usable CUDA driver: #{e.message}"
  end

  def before_setup
    super
    reason = self.class.missing_card
    skip reason if reason
  end

  private

  def default_driver = :real

  def driver_env(driver)
    raise ArgumentError, "test/gpu has only the real driver" unless driver == :real

    ENV.slice(*ENV.keys.grep(/\AFAKE_CUDA_/)).merge(BUDGET)
  end

  def cumo_env(cumo)
    skip "Cumo is not installed" if cumo && Gem.find_files("cumo.rb").empty?
    {}
  end

  def checked_env(env)
    asked = TestSupport::GpuBudget.limit_mib(env)
    return env if asked && asked <= TestSupport::GpuBudget.limit_mib(BUDGET)

    raise ArgumentError, "a GPU test may only lower the limit of #{BUDGET["CUMO_MEMORY_POOL_LIMIT"]}"
  end
end

$LOAD_PATH.unshift(TestSupport::Child::LIB)
require "cumo_pool"
