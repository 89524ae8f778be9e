# frozen_string_literal: true

require_relative "family"

# Recording every allocation and free in RMM's CSV format.
module CumoPool
  # A trace that is being written, and the lock that keeps others from its file.
  class Trace
    # Starts the trace that lasts as long as the process. A device or a pipe has no folder for a child's file.
    def self.start_for_process(path, child)
      in_child = proc { Native.trace_start(Family.own_name(path), true) if File.file?(path) }
      child ? in_child.call : @for_process = new(path)
      Family.after_fork(&in_child)
      # The extension flushes at exit too, but a process that dies of a signal never gets that far.
      at_exit { Native.trace_flush }
    rescue SystemCallError => e
      Text.warning("CUMO_MEMORY_POOL_TRACE: cannot trace to #{path}: #{e.class.new.message}")
    end

    def initialize(path)
      @pid = Process.pid
      @file = File.new(path, File::WRONLY | File::CREAT)
      own = Family.own_name(path) if taken?
      Text.warning("#{path} is in use by another trace, so this one goes to #{own}") if own
      @id = Native.trace_start(own || path, false)
    end

    # Closing is not enough to unlock, as a forked child shares the lock.
    def stop
      Native.trace_flush
      Native.stop_observing(@id) if @id
      @file.flock(File::LOCK_UN) if @locked && @pid == Process.pid
      @file.close
    end

    private

    def taken?
      @file.stat.file? && !(@locked = @file.flock(File::LOCK_EX | File::LOCK_NB))
    rescue SystemCallError # Some network file systems have no locks.
      false
    end
  end
  private_constant :Trace

  # Writes what every thread allocates and frees during the block to +path+. Returns the block's value.
  def self.trace(path)
    raise ArgumentError, "CumoPool.trace needs a block" unless block_given?

    trace = Trace.new(File.path(path))
    yield
  ensure
    trace&.stop
  end

  Family.claim("CUMO_MEMORY_POOL_TRACE", "CUMO_MEMORY_POOL_TRACE_OWNER", &Trace.method(:start_for_process))
end
