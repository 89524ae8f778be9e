# frozen_string_literal: true

# The errors. None needs a Cumo constant.
module CumoPool
  class Error < StandardError; end

  # A buffer was used after its free, or an array after its scope freed it.
  class FreedError < Error; end

  # A pool or a stream was used after its close.
  class ClosedError < Error; end

  # CUDA memory or a stream was asked for where there is no GPU.
  class NoDeviceError < Error; end

  # Included by OutOfMemoryError, and by the class of Cumo's that takes its place.
  module AnyOutOfMemory
    # Each is nil if the gem did not raise the error. +live_bytes+ is what was in use under the limit
    # that refused, after a full collection.
    attr_reader :requested_bytes, :live_bytes, :limit_bytes
  end

  # The same for DriverError.
  module AnyDriverError; end
  private_constant :AnyOutOfMemory, :AnyDriverError

  # Raised until Cumo::CUDA::OutOfMemoryError exists. Rescuing this class catches both: the extension defines its `===`
  # by the module in that variable.
  class OutOfMemoryError < StandardError
    include AnyOutOfMemory

    @cumo_pool_kind = AnyOutOfMemory
  end

  # Raised until Cumo::CUDA::RuntimeError exists. Rescuing this class catches both.
  class DriverError < StandardError
    include AnyDriverError

    @cumo_pool_kind = AnyDriverError
  end
end
