# frozen_string_literal: true

# A limit for one piece of work.
module CumoPool
  # Runs the block and returns its value. An allocation of this fiber raises OutOfMemoryError if it would take the live
  # bytes that the block has allocated over +size+, which is bytes or a String such as "512MiB".
  def self.with_limit(size, &block)
    raise ArgumentError, "CumoPool.with_limit needs a block" unless block_given?

    Native.with_limit(size, &block)
  end
end
