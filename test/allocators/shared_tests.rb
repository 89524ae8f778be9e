# frozen_string_literal: true

require_relative "conformance"
require_relative "ordering"

# One test for each allocator and kind, and for each scenario. The class that includes this
# defines `perform(suite, method, *arguments)`, which runs one where the driver is.
module SharedAllocatorTests
  Conformance::RECIPES.keys.product(Conformance::KINDS) do |recipe, kind|
    define_method("test_#{recipe}_conforms_over_#{kind}_memory") { perform(Conformance, :conform, recipe, kind) }
  end

  Ordering::SCENARIOS.each { |scenario| define_method("test_#{scenario}") { perform(Ordering, :play, scenario) } }
end
