# frozen_string_literal: true

require_relative "search"

module CumoPool
  # Searches the heap, and sorts what it finds into holders: one for each path, and one for all of a list or a graph.
  class HolderGroups
    FOLD = HolderSearch::FOLD
    # What follows these in a path is a variable's contents.
    CONTAINERS = ["Array", "Hash", FOLD, HolderSearch::VIEW].freeze

    def initialize(profile)
      @groups = group(HolderSearch.new.finds)
      suspects = profile ? profile.recording[:suspects] : {}
      @paths = suspects.transform_values { likeliest(_1) }.reject { |_, paths| paths.empty? }
    end

    # Those of the profile's growing lines come first, and then the largest.
    def holders
      growing = @paths.select { |line, _| line.growing? }.values.flatten(1)
      all = @groups.map { |path, finds| holder(path, finds, growing.include?(path)) }
      all.sort_by { [growing.index(_1.path) || growing.size, -_1.bytes, _1.path] }
    end

    # For each line that may be growing, by its site: the way to the variable that has most of its blocks.
    def variables = @paths.to_h { |line, (path)| [line.site, path.take_while { !CONTAINERS.include?(_1) }.join(" → ")] }

    private

    # A graph's first nodes are met before any path repeats. They join it if they are entered the same way.
    def group(finds)
      entrances = finds.map(&:trail).select { _1.last.last == FOLD }.to_h { [entrance(_1, _1.size - 1), true] }
      ways = finds.group_by do |find|
        at = (1...find.trail.size).find { entrances.key?(entrance(find.trail, _1)) }
        at ? [*find.trail.first(at), FOLD] : find.trail
      end
      ways.to_h { |way, found| [way.last == FOLD ? graph_path(way, found) : way.flatten, found] }
    end

    def entrance(trail, at) = [*trail.first(at), trail[at].first]

    def graph_path(way, finds)
      classes = finds.map { _1.trail[way.size - 1].first }.uniq
      way.flatten.insert(-2, *(classes if classes.one?))
    end

    # Cumo does not tell an array's address, so a line's blocks are matched to holders by how many there are of each
    # size. Holders are taken, best match first, until they account for three quarters of the line.
    def likeliest(wanted)
      matches = @groups.map { |path, finds| [path, *match(finds.map(&:bytes).select(&wanted).tally, wanted)] }
      left = total(wanted) * 0.75
      ranked = matches.select { _1[1].positive? }.sort_by { |_, shared, alike| -shared * shared.fdiv(alike) }
      ranked.take_while { |_, shared| (left -= shared) > -shared }.map(&:first)
    end

    # The bytes that a holder could have from the line, and all that it has in those sizes.
    def match(counts, wanted) = [counts.sum { |size, count| size * [count, wanted[size]].min }, total(counts)]
    def total(counts) = counts.sum { |size, count| size * count }

    def holder(path, finds, growing)
      contents = finds.group_by(&:kind).sort_by { |_, alike| -alike.sum(&:bytes) }.to_h.transform_values(&:size)
      viewed_bytes = finds.sum(&:viewed_bytes) if finds.all?(&:viewed_bytes)
      Holder.new(path:, contents:, bytes: finds.sum(&:bytes), viewed_bytes:, growing:)
    end
  end
  private_constant :HolderGroups
end
