# frozen_string_literal: true

require_relative "../test_helper"
require_relative "shared_tests"

class ConformanceTest < CumoPoolTest
  include SharedAllocatorTests

  def test_the_suite_holds_on_a_driver_without_stream_ids_or_context_events
    %i[pool tree].each { perform(Conformance, :conform, _1, :device, driver: :cuda11) }
  end

  def test_host_memory_conforms_with_no_driver_at_all
    in_child(<<~RUBY, driver: :none)
      require #{File.join(__dir__, "conformance").dump}
      extend Conformance
      Conformance::RECIPES.each_key { conform(_1, :host) }
    RUBY
  end

  private

  def perform(suite, *call, **machine)
    in_child(<<~RUBY, **machine)
      require #{File.join(__dir__, suite.name.downcase).dump}
      extend(#{suite}).send(*#{call.inspect})
    RUBY
  end
end
