# frozen_string_literal: true

module Cumo
  module CUDA
    # Cumo declares both too, and fails to load if their superclass differs.
    class OutOfMemoryError < StandardError; end
    class RuntimeError < StandardError; end
  end
end

module CumoPool
  class Error < StandardError; end

  # A buffer was used after its free.
  class FreedError < Error; end

  # A pool or a stream was used after its close.
  class ClosedError < Error; end

  # CUDA memory or a stream was asked for where there is no GPU.
  class NoDeviceError < Error; end
end
