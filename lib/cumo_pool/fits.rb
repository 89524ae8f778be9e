# frozen_string_literal: true

# Trying a size.
module CumoPool
  # Runs the block, and says whether it finished without running out of memory. Each try starts on an emptied
  # pool, and leaves one.
  def self.fits?
    raise ArgumentError, "CumoPool.fits? needs a block" unless block_given?

    begin
      trim
      yield
      true
    rescue OutOfMemoryError, DriverError => e
      # With the pool off, Cumo reports CUDA's status.
      OutOfMemoryError === e || e.message.end_with?("(error=2)") ? false : raise # rubocop:disable Style/CaseEquality
    end.tap { trim }
  end
end
