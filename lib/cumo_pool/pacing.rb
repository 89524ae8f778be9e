# frozen_string_literal: true

# How much memory the pool holds beyond what the program needs.
module CumoPool
  class << self
    # The cap on garbage between two collections, in bytes, or nil.
    def garbage_limit = Native.garbage_limit

    # Takes bytes, a size such as "64MiB", or nil for no cap but the pool's own.
    def garbage_limit=(limit)
      Native.garbage_limit = limit
    end

    # Collects fully, gives back all that every pool and cache can, and returns those bytes.
    def trim = Native.wipe_stack.trim
  end

  # The pacer must know before a second Ractor can run, and Ruby's C API does not tell.
  if Ractor.count > 1
    Native.expect_ractors
  else
    TracePoint.new(:call) do |trace|
      Native.expect_ractors
      trace.disable
    end.enable(target: Ractor.method(:new))
  end

  # Nor does it tell whether the program forbids major collections.
  if GC.respond_to?(:config)
    Native.allow_majors(GC.config[:rgengc_allow_full_mark] != false)
    TracePoint.new(:return) do |trace|
      Native.allow_majors(trace.return_value[:rgengc_allow_full_mark] != false) if trace.return_value
    end.enable(target: GC.method(:config))
  end

  Native.claim_signal { |signal| Signal.trap(signal) { Native.look_for_dead_data } } if Ractor.current == Ractor.main
end
