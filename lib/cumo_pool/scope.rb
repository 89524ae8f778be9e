# frozen_string_literal: true

# Freeing temporaries at once.
module CumoPool
  class << self
    # Runs the block and returns its value. Then frees the Cumo arrays and the buffers that the block created on this
    # fiber, but for those that the value, `keep` or `state` reaches. What `state` has dropped is collected early.
    def scope(keep: nil, state: nil, &block)
      raise ArgumentError, "CumoPool.scope needs a block" unless block_given?

      # The scope's frames would lie over the addresses of earlier arrays, and keep those through its collections.
      Native.wipe_stack.scope(keep, state, &block)
    end

    # Takes all that the object now reaches out of every scope, and returns the object.
    def keep(object) = Native.keep(object)
  end

  # What the extension asks of Ruby for scopes.
  module Scopes
    # Cumo would show a freed array as empty.
    module FreedInspect
      def inspect
        line = Native.freed_at(self)
        line ? "#<#{Scopes.describe(self)}, freed by the scope at #{line}>" : super
      end
    end

    module_function

    # Gives an array with no memory, for a test of the hooks.
    def prepare_cumo
      ::Cumo::NArray.subclasses.each { _1.prepend(FreedInspect) unless _1.frozen? }
      ::Cumo::UInt8.new(1)
    end

    def describe(object)
      object.is_a?(Buffer) ? "buffer of #{object.size} bytes" : "#{object.class}[#{object.shape.join(",")}]"
    end

    # Each is also its own value, because Ruby 3.1 lists a dead key whose value lives.
    def watch(objects)
      watched = ObjectSpace::WeakMap.new
      objects.each { watched[_1] = _1 }.clear
      watched
    end

    def survivor(watched) = watched.values.first&.then { describe(_1) }
  end
  private_constant :Scopes
end
