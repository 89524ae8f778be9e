# frozen_string_literal: true

# Which variables hold the memory.
module CumoPool
  # The arrays and buffers that are reached by one path.
  class Holder
    # Kinds beyond these are only counted.
    NAMED_KINDS = 3
    private_constant :NAMED_KINDS

    # Strings from the root on: ["$cache", "Hash"].
    attr_reader :path
    # How many there are of each type and shape, most bytes first: { "SFloat[256,1000]" => 120 }.
    attr_reader :contents
    attr_reader :bytes

    def initialize(path:, contents:, bytes:)
      @path = path
      @contents = contents
      @bytes = bytes
    end

    def root = path.first
    def count = contents.values.sum
    def to_h = { path:, contents:, count:, bytes: }

    def to_s
      kinds = contents.first(NAMED_KINDS).map { |kind, number| "#{Text.count(number)} × #{kind}" }
      rest = contents.values.drop(NAMED_KINDS).sum
      kinds << "#{Text.count(rest)} more" if rest.positive?
      "#{[*path, kinds.join(" + ")].join(" → ")}, #{Text.bytes(bytes)}"
    end

    def inspect = "#<#{self.class} #{self}>"
  end

  # Walks Ruby's heap, and returns a Holder for each path to live arrays and buffers, most bytes first.
  def self.holders
    require_relative "holders/search"
    HolderSearch.new(Native.bindings.compact).holders
  end
end
