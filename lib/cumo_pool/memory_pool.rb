# frozen_string_literal: true

module CumoPool
  # The methods of Cumo::CUDA::MemoryPool. They are inherited, so Cumo's own hide them from when it
  # loads until the gem has attached, and for good if it cannot.
  module MemoryPoolMethods
    def enable = Native.switch(true)
    def disable = Native.switch(false)
    def enabled? = Native.enabled?
    def n_free_blocks = Native.n_free_blocks
    def used_bytes = Native.used_bytes
    def free_bytes = Native.free_bytes
    def total_bytes = Native.total_bytes

    def free_all_blocks(stream = nil)
      Native.free_all_blocks(stream)
      # Cumo's old pool still holds what the arrays from before the gem have left there.
      cumo_free_all_blocks if respond_to?(:cumo_free_all_blocks, true)
      nil
    end

    private

    def singleton_method_added(name)
      Attachment.expect_cumo if name == :total_bytes
      super
    end
  end
  private_constant :MemoryPoolMethods
end
