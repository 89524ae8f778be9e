# frozen_string_literal: true

# CUMO_MEMORY_POOL_SCOPE=check.
module CumoPool
  # Names no holders: check mode no longer searches the heap.
  module ScopeCheck
    def self.holders(survivors, _bindings) = Array.new(survivors.size).tap { survivors.clear }
  end
  private_constant :ScopeCheck

  at_exit { Native.check_finish }
end
