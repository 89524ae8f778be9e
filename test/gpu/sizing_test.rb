# frozen_string_literal: true

require_relative "gpu_helper"
require_relative "../observe/sizing"

class SizingOnGpuTest < GpuTest
  include Sizing
end
