# frozen_string_literal: true

# Freeing temporaries at once, with no collection.
module CumoPool
  class << self
    # Runs the block and returns its value. Then frees each Cumo array and each buffer that the block
    # created on this fiber, but for those that the value, `keep` or `state` reaches. It also frees those
    # that `state` reached before the block, and that none of the three reaches now.
    def scope(keep: nil, state: nil, &block)
      raise ArgumentError, "CumoPool.scope needs a block" unless block_given?

      Native.scope(keep, state, &block)
    end

    # Takes all that the object now reaches out of every scope, and returns the object.
    def keep(object) = Native.keep(object)
  end

  # What the extension asks of Ruby as a scope ends.
  module Scopes
    module_function

    def threads_and_fibers = Thread.list + ObjectSpace.each_object(Fiber).to_a

    # A subclass may take other arguments.
    def empty_like(array)
      twin = Class.instance_method(:allocate).bind_call(array.class)
      ::Cumo::NArray.instance_method(:initialize).bind_call(twin, *array.shape)
      twin
    end
  end
  private_constant :Scopes

  require_relative "scope_check" if Native::SCOPE_MODE == :check
end
