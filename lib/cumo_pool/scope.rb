# frozen_string_literal: true

# Freeing temporaries at once, with no collection.
module CumoPool
  class << self
    # Runs the block and returns its value. Then frees each Cumo array and each buffer that the block
    # created on this fiber, but for those that the value or `keep` reaches.
    def scope(keep: nil, &block)
      raise ArgumentError, "CumoPool.scope needs a block" unless block_given?

      Native.scope(keep, &block)
    end

    # Takes all that the object now reaches out of every scope, and returns the object.
    def keep(object) = Native.keep(object)
  end
end
