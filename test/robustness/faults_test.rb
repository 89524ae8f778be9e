# frozen_string_literal: true

require_relative "../test_helper"
require_relative "scenario"

# Every fault at every step. `rake test` tries a sample chosen by its seed, and `rake test:faults` all.
class FaultsTest < CumoPoolTest
  parallelize_me!

  STRIDE = Integer(ENV.fetch("FAULT_STRIDE", 25))
  SWEEP = File.join(__dir__, "sweep.rb")
  WARNINGS = /\A((cumo_pool|stand-in): (failed to free device memory|Cumo stays on its own pool).*\n)*\z/

  Robustness::Scenario::SCENES.each do |scene|
    define_method("test_#{scene}") do
      tried, failures = in_child("Robustness::Sweep.new(:#{scene}).run(#{STRIDE}, #{Minitest.seed})",
                                 cumo: true, features: [SWEEP], stderr: WARNINGS, timeout: 1800)
      puts "\n#{scene}: #{tried} faults" if STRIDE == 1
      assert_predicate tried, :positive?
      assert failures.empty?, "#{failures.size} of #{tried} went wrong:\n#{failures.first(12).join("\n")}"
    end
  end
end
