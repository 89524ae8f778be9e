# frozen_string_literal: true

# The limits on memory. On the host backend, the host stands for device 0.
module CumoPool
  class << self
    # The current device's limit in bytes.
    def limit = Native.limit

    # Takes bytes, "512MB", "1.5GiB", "50%", or nil for the default. It holds for each device.
    def limit=(limit)
      Native.limit = limit
    end

    # Takes what limit= takes, for one device. It holds until limit= sets them all again.
    def set_limit(size, device:) = Native.set_device_limit(size, device)

    # Runs the block and returns its value. An allocation of this fiber raises OutOfMemoryError if it would take the
    # live bytes that the block has allocated over +size+, which is bytes or a String such as "512MiB".
    def with_limit(size, &)
      raise ArgumentError, "CumoPool.with_limit needs a block" unless block_given?

      Native.with_limit(size, &)
    end

    # The current device's { free:, total: } in bytes. Managed memory that the card has not touched reads as free.
    def card_memory = Native.card_memory
  end
end
