# frozen_string_literal: true

module CumoPool
  # A caching pool of one kind of memory: :managed, :device, :pinned or :host.
  class Pool < Allocator
    # Public again. RBS's run-time checks cannot wrap what public_class_method makes.
    def self.new(...) = super # rubocop:disable Lint/UselessMethodDefinition

    attr_reader :kind

    def initialize(kind:, device: nil, initial_size: 0, limit: nil)
      super(Native.new_pool(kind, device, initial_size, limit))
      @kind = kind
    end

    def stats = native.stats

    # Returns all memory. With live buffers it raises, and changes nothing.
    def close = native.close

    def closed? = native.closed?

    def inspect = "#<#{self.class} #{kind}#{" closed" if closed?}>"
  end
end
