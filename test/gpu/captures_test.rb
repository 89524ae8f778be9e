# frozen_string_literal: true

require_relative "gpu_helper"
require_relative "../robustness/captures"

class CapturesTest < GpuTest
  include Robustness::Captures
end
