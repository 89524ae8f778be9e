# frozen_string_literal: true

# One device's limit and memory. On the host backend, the host stands for device 0.
module CumoPool
  class << self
    # Takes what limit= takes, for one device. It holds until limit= sets them all again.
    def set_limit(size, device:) = Native.set_device_limit(size, device)

    # The current device's { free:, total: } in bytes. Managed memory that the card has not touched reads as free.
    def card_memory = Native.card_memory
  end
end
