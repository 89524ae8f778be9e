# frozen_string_literal: true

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
end
