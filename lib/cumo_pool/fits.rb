# frozen_string_literal: true

# Trying a size.
module CumoPool
  # One try of a block, on a stack that ends with it. The GC takes any word on a stack for a reference, so on
  # the caller's own, a try that failed could keep its arrays through the next.
  module Attempt
    # With the pool off, Cumo reports CUDA's status.
    DRIVER_REFUSAL = /\(error=2\)\z/

    module_function

    def finishes?(block)
      inherited = Thread.current.keys.to_h { [_1, Thread.current[_1]] }
      fiber = Fiber.new(blocking: true) do
        inherited.each { |name, value| Thread.current[name] = value }
        rescuing(block)
      end
      # A Fiber.yield in the block is meant for whoever resumed the caller.
      answer = fiber.resume
      answer = fiber.resume(Fiber.yield(answer)) while fiber.alive?
      answer
    end

    def rescuing(block)
      Native.on_wiped_stack(&block)
      true
    rescue OutOfMemoryError
      false
    rescue DriverError => e
      DRIVER_REFUSAL.match?(e.message) ? false : raise
    end
  end
  private_constant :Attempt

  # Runs the block, and says whether it finished without running out of memory. Each try starts on an emptied
  # pool, and leaves one. The block runs on a fiber of its own, so it cannot be left by +return+ or +break+.
  def self.fits?(&block)
    raise ArgumentError, "CumoPool.fits? needs a block" unless block

    trim
    Attempt.finishes?(block).tap { trim }
  end
end
