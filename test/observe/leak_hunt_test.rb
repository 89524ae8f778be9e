# frozen_string_literal: true

require_relative "../test_helper"
require_relative "leak_hunt"

class LeakHuntTest < CumoPoolTest
  include LeakHunt
end
