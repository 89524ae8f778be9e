# frozen_string_literal: true

require_relative "../test_helper"

# Cumo's versions read CUMO_MEMORY_POOL differently, and the gem must tell a default from the program's choice.
class SwitchTest < CumoPoolTest
  parallelize_me!

  def on_after?(code, setting, flavour)
    in_child("#{code}; CumoPool.attached? ? memory_pool.enabled? : :detached",
             cumo: { flavour: }, features: [], env: { CUMO_MEMORY_POOL: setting })
  end

  %w[off False OFF].each do |setting|
    define_method("test_enable_before_the_gem_beats_#{setting}_on_a_newer_cumo") do
      assert_equal true, on_after?('require "cumo"; memory_pool.enable; require "cumo_pool"', setting, :newest)
    end
  end

  def test_an_older_cumos_default_is_not_taken_for_a_choice
    assert_equal false, on_after?('require "cumo"; require "cumo_pool"', "off", :tested)
  end

  def test_a_cumo_that_loads_later_changes_nothing
    assert_equal false, on_after?('require "cumo_pool/auto"; require "cumo"', "off", :newest)
    assert_equal true, on_after?('require "cumo_pool"; memory_pool.enable; require "cumo"', "off", :newest)
  end
end
