# frozen_string_literal: true

module CumoPool
  # What an OutOfMemoryError knows beside its message. Each is nil if the gem did not raise it.
  module OutOfMemoryFigures
    # +live_bytes+ is what was in use under the limit that refused, after a full collection.
    attr_reader :requested_bytes, :live_bytes, :limit_bytes
  end
  private_constant :OutOfMemoryFigures
end
