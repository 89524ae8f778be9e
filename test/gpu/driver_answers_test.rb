# frozen_string_literal: true

require_relative "gpu_helper"
require_relative "../robustness/driver_answers"

# The real driver answers as the fake does.
class DriverAnswersTest < GpuTest
  include Robustness::DriverAnswers
end
