# frozen_string_literal: true

# A second copy, found by another path, would fight the first over Cumo's import slots.
return if defined?(CumoPool) && CumoPool.respond_to?(:attached?)

require_relative "cumo_pool/version"
require_relative "cumo_pool/errors"
require_relative "cumo_pool/native"
require_relative "cumo_pool/buffer"
require_relative "cumo_pool/stream"
require_relative "cumo_pool/stream_pool"
require_relative "cumo_pool/allocator"
require_relative "cumo_pool/pool"
require_relative "cumo_pool/building_blocks"
require_relative "cumo_pool/c_api"
require_relative "cumo_pool/memory_pool"
require_relative "cumo_pool/attachment"
require_relative "cumo_pool/out_of_memory"
require_relative "cumo_pool/profile"
require_relative "cumo_pool/summary"
require_relative "cumo_pool/trace"

# The default pool: the one that Cumo's arrays come from, and that Cumo::CUDA::MemoryPool reports on.
module CumoPool
  class << self
    # Whether Cumo's arrays come from this gem.
    def attached? = Attachment.attached?

    # :cuda or :host.
    def backend = Native.backend

    # The current device's limit in bytes.
    def limit = Native.limit

    # Takes bytes, "512MB", "1.5GiB", "50%", or nil for the default. It holds for each device.
    def limit=(limit)
      Native.limit = limit
    end

    def allocate(bytes, stream: nil, zero: false) = Native.allocate(nil, bytes, stream, zero)

    # Counters of the current device.
    def stats = Native.stats

    def reset_peaks = Native.reset_peaks
  end

  Attachment.start
end
