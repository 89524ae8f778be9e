# frozen_string_literal: true

require_relative "../test_helper"
require_relative "sizing"

class SizingTest < CumoPoolTest
  include Sizing

  parallelize_me!
end
