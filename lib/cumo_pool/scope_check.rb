# frozen_string_literal: true

require_relative "authors"
require_relative "holders/search"

# CUMO_MEMORY_POOL_SCOPE=check.
module CumoPool
  # Names what still holds the arrays that a scope would have freed. Only a path from a variable counts: a stack
  # may have a stale address, and a slice of an Array keeps alive elements that it cannot give out.
  class ScopeCheck < HolderSearch
    ELEMENTS = Array.instance_method(:to_a)

    # The extension calls this. It gives a path, or nil, for each.
    def self.holders(survivors, bindings) = new(bindings.compact).paths_to(survivors)

    def paths_to(survivors)
      @seen[survivors] = true
      @roots.to_enum(:each_round).first.each { |root, objects| objects.each { add(_1, root) } }
      walk
      places = {}.compare_by_identity
      @found.each { |index, _| places[@objects[index]] = index }
      paths = HolderPaths.new(@objects, @parents)
      survivors.map { paths.to(places[_1]).join(" → ") if places.key?(_1) }
    ensure
      [@objects, @seen, survivors].each(&:clear)
    end

    private

    # A buffer that the program has freed has none.
    def own_bytes(object, children) = (object in ^@arrays) ? 1 : super

    def children_of(object)
      return super unless object in Array

      [*ELEMENTS.bind_call(object), *HolderRoots.instance_variables_of(object).map(&:last)]
    end
  end
  private_constant :ScopeCheck

  Native.check_start(*Authors.marks)
  at_exit { Native.check_finish }
end
