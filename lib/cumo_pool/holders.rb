# frozen_string_literal: true

require_relative "holders/groups"

# Which variables hold the memory.
module CumoPool
  # The arrays and buffers that are reached by one path, or that lie in one list or graph.
  class Holder
    # Kinds beyond these are only counted.
    NAMED_KINDS = 3
    private_constant :NAMED_KINDS

    # Strings from the root on: ["$cache", "Hash"].
    attr_reader :path
    # How many there are of each type and shape, most bytes first: { "SFloat[256,1000]" => 120 }.
    attr_reader :contents
    attr_reader :bytes
    # If only views keep these arrays, the bytes that those views show. Else nil.
    attr_reader :viewed_bytes

    def initialize(path:, contents:, bytes:, viewed_bytes: nil, growing: false)
      @path = path
      @contents = contents
      @bytes = bytes
      @viewed_bytes = viewed_bytes
      @growing = growing
    end

    def root = path.first
    def count = contents.values.sum
    def growing? = @growing
    def to_h = { path:, contents:, count:, bytes:, viewed_bytes:, growing: (true if growing?) }.compact

    def to_s
      kinds = contents.first(NAMED_KINDS).map { |kind, number| "#{Text.count(number)} × #{kind}" }
      rest = contents.values.drop(NAMED_KINDS).sum
      kinds << "#{Text.count(rest)} more" if rest.positive?
      pinned = "pinned by views of #{Text.bytes(viewed_bytes)}" if viewed_bytes&.<(bytes)
      way = [*path, kinds.join(" + ")].map { Text.printable(_1) }.join(" → ")
      [way, Text.bytes(bytes), *pinned, *("growing" if growing?)].join(", ")
    end

    def inspect = "#<#{self.class} #{self}>"
  end

  # Walks Ruby's heap, and returns a Holder for each path to live arrays and buffers, most bytes first.
  # Those that hold the blocks of a +profile+'s growing lines come before the rest.
  def self.holders(profile = nil)
    raise TypeError, "a CumoPool::Profile is needed, not #{profile.class}" unless profile in Profile | nil

    HolderGroups.new(profile).holders
  end
end
