# frozen_string_literal: true

require_relative "gpu_helper"
require_relative "../observe/leak_hunt"
require_relative "../observe/leak_report"

class GpuLeakReportTest < GpuTest
  include LeakHunt
  include LeakReport
end
