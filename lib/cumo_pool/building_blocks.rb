# frozen_string_literal: true

# Allocators made from other allocators, and sending Cumo's arrays through them.
module CumoPool
  # The building blocks. A Pool can stand wherever they take an allocator.
  class Allocator
    # Counts what passes through it. Made by Allocator.stats.
    class Stats < Allocator
      attr_reader :name

      def initialize(native, name)
        super(native)
        @name = name
      end

      def stats = native.stats

      def inspect = "#<#{self.class} #{name}>"
    end

    class << self
      # No cache: each buffer is an allocation of the driver's, or of the kernel's for :host.
      def direct(kind, device: nil) = wrap(Native.new_direct(kind, device))

      # Serves sizes from min to max with blocks of max bytes, and keeps up to `keep` idle ones.
      def fixed(upstream, min:, max:, keep:) = wrap(Native.new_fixed(unwrap("upstream", upstream), min, max, keep))

      # Keeps up to max_bytes of idle blocks, and reuses the best fit if the request is at least the
      # share `threshold` of it.
      def tree(upstream, max_bytes:, threshold:)
        unless threshold.is_a?(Numeric) && threshold.real?
          raise TypeError, "threshold must be a number from 0 to 1, not #{threshold.class}"
        end

        wrap(Native.new_tree(unwrap("upstream", upstream), max_bytes, threshold.to_f))
      end

      # Cuts min..max into buckets of `step` sizes. The block gives the allocator for low..high.
      def bucketizer(min:, max:, step:)
        raise ArgumentError, "bucketizer needs a block that gives each bucket's allocator" unless block_given?

        children = Native.buckets(min, max, step).map { |low, high| unwrap("the block's value", yield(low, high)) }
        wrap(Native.new_bucketizer(min, max, step, children))
      end

      # Sizes up to and including the threshold go to `small`.
      def segregator(threshold, small:, large:)
        wrap(Native.new_segregator(threshold, unwrap("small", small), unwrap("large", large)))
      end

      # Asks the secondary when the primary does not serve the size, or is out of memory.
      def fallback(primary, secondary)
        wrap(Native.new_fallback(unwrap("primary", primary), unwrap("secondary", secondary)))
      end

      def stats(upstream, name:)
        unless name.is_a?(String) || name.is_a?(Symbol)
          raise TypeError, "name must be a String or a Symbol, not #{name.class}"
        end

        Stats.__send__(:new, Native.new_meter(unwrap("upstream", upstream)), -name.to_s)
      end

      private

      def wrap(native) = Allocator.__send__(:new, native)

      def unwrap(name, allocator)
        return allocator.__send__(:native) if allocator.is_a?(Allocator)

        raise TypeError, "#{name} must be a CumoPool::Allocator, not #{allocator.class}"
      end
    end
  end

  # During the block, this thread's Cumo arrays and CumoPool.allocate come from the allocator.
  # They may outlive the block.
  def self.with_allocator(allocator, &block)
    raise ArgumentError, "with_allocator needs a block" unless block

    Native.with_allocator(Allocator.__send__(:unwrap, "allocator", allocator), &block)
  end
end
