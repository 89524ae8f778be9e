# frozen_string_literal: true

# The default pool: the one that Cumo's arrays come from, and that Cumo::CUDA::MemoryPool reports on.
module CumoPool
  class << self
    # Whether Cumo's arrays come from this gem.
    def attached? = Attachment.attached?

    # :cuda or :host.
    def backend = Native.backend

    def allocate(bytes, stream: nil, zero: false) = Native.allocate(nil, bytes, stream, zero)

    # Counters of the current device.
    def stats = Native.stats

    def reset_peaks = Native.reset_peaks
  end
end
