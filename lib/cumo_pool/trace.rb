# frozen_string_literal: true

require_relative "family"

# Recording every allocation and free in RMM's CSV format.
module CumoPool
  # The trace that CUMO_MEMORY_POOL_TRACE asks for.
  module ProcessTrace
    # Tells the programs that this one starts that the path is taken, even after this one has ended.
    OWNER = "CUMO_MEMORY_POOL_TRACE_OWNER"

    def self.start
      path = Family.path("CUMO_MEMORY_POOL_TRACE") or return
      Native.trace_process(path, Family.child?(OWNER, path))
      # The extension flushes at exit too, but a process that dies of a signal never gets that far.
      at_exit { Native.trace_flush }
    end
  end
  private_constant :ProcessTrace

  # Writes what every thread allocates and frees during the block to +path+. Returns the block's value.
  def self.trace(path)
    raise ArgumentError, "CumoPool.trace needs a block" unless block_given?

    id = Native.trace_start(File.path(path))
    yield
  ensure
    Native.trace_stop(id) if id
  end

  ProcessTrace.start
end
