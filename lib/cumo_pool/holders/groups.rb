# frozen_string_literal: true

require_relative "growth"
require_relative "paths"

module CumoPool
  # Sorts what a search found into holders: one for each path, and one for all that lies in a list or a graph.
  class HolderGroups
    FOLD = HolderPaths::FOLD

    def initialize(finds)
      by_trail = finds.group_by(&:trail)
      # The way to each graph, with the class of a node at which it is entered.
      @entrances = by_trail.keys.to_h { |trail| [entrance(trail, trail.index { _1.last == FOLD }), true] }
      @groups = by_trail.group_by { |trail, _| way_to_graph(trail) || trail }.map do |key, entries|
        [path(key, entries.map(&:first)), entries.flat_map(&:last)]
      end
    end

    # +lines+ has, for each growing line, how many blocks it has of each size.
    def holders(lines)
      grown = HolderGrowth.bytes(@groups.map { |_, finds| finds.map(&:bytes).tally }, lines)
      ranked = @groups.zip(grown).map { |(path, finds), bytes| [holder(path, finds, bytes.positive?), bytes] }
      ranked.sort_by { |holder, bytes| [-bytes, -holder.bytes, holder.path] }.map(&:first)
    end

    private

    def entrance(trail, at) = at && [*trail.first(at), trail[at].first]

    def way_to_graph(trail)
      at = (1...trail.size).find { @entrances.key?(entrance(trail, _1)) }
      [*trail.first(at), FOLD] if at
    end

    # In a graph, the first node and the last step are named if they are the same for all.
    def path(key, trails)
      return key.flatten unless key.last == FOLD

      way = key[0...-1]
      first, last = [trails.map { _1[way.size].first }, trails.map(&:last)].map { _1.uniq.one? ? _1.first : [] }
      [way, first, FOLD, last].flatten
    end

    def holder(path, finds, growing)
      kinds = finds.group_by(&:kind).sort_by { |_, alike| -alike.sum(&:bytes) }
      viewed_bytes = finds.sum(&:viewed_bytes) if finds.all?(&:viewed_bytes)
      Holder.new(path:, contents: kinds.to_h.transform_values(&:size), bytes: finds.sum(&:bytes), viewed_bytes:,
                 growing:)
    end
  end
  private_constant :HolderGroups
end
