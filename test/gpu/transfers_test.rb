# frozen_string_literal: true

require_relative "gpu_helper"
require_relative "../support/transfer_checks"

class TransfersOnGpuTest < GpuTest
  include TransferChecks
end
