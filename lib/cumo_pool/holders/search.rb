# frozen_string_literal: true

require "objspace"
require_relative "names"

# rubocop:disable Style/CaseEquality -- a BasicObject has no is_a?
module CumoPool
  # One breadth-first walk of the heap, which meets each object by its shortest path.
  class HolderSearch
    INTERNAL = ObjectSpace::InternalObjectWrapper
    FOLD = "…"
    VIEW = "a view"
    # Containers have no names to repeat, so a chain of them is cut here.
    MAX_STEPS = 12

    # One array or buffer that has memory. +trail+ is the root, and then a class and perhaps a variable for each object
    # on the way. +viewed_bytes+ is nil unless only views lead to it.
    Find = Struct.new(:trail, :kind, :bytes, :viewed_bytes)

    def initialize
      @arrays = defined?(::Cumo::NArray) ? ::Cumo::NArray : Class.new
      # By object: what led to it, or its root's name; its trail; what it calls others; and the views of it.
      @parents, @trails, @names, @views = Array.new(4) { {}.compare_by_identity }
      @internals = {}
      @queue = []
    end

    def finds
      each_round { |roots| walk(roots) }
      @parents.keys.filter_map { find(_1) }.select { _1.bytes.positive? }
    ensure
      # A stale pointer to this search must not keep the program's objects alive.
      [@parents, @trails, @names, @views, @queue].each(&:clear)
    end

    private

    # Roots that the program's author knows come first. No path leads through a module or a thread.
    def each_round
      modules = ObjectSpace.each_object(Module).select { HolderNames.ask(Module, :name, _1) }
      [self, *modules, *Thread.list].each { @parents[_1] = "" }
      yield HolderNames.roots(Native.bindings.compact, modules).map { |name, value| [name, [value]] }
      yield modules.map { [HolderNames.ask(Module, :name, _1), children(_1)] }
      yield Thread.list.map { ["the stack of #{HolderNames.of_thread(_1)}", children(_1)] }
      yield ObjectSpace.reachable_objects_from_root.map { |_, all| ["the stack or Ruby", without_internals(all)] }
    end

    # A view leads to its base only if nothing else does.
    def walk(roots)
      roots.each { |name, objects| objects.each { add(_1, name) } }
      until @queue.empty?
        base = base_of(object = @queue.shift)
        (@views[base] ||= []) << object if base
        children(object).each { add(_1, object) unless base.equal?(_1) }
      end
      @views.each { |viewed, views| @parents[viewed] ||= views.first }
    end

    # Most of a large heap is Strings, which hold no arrays.
    def add(object, parent)
      return if String === object || @parents.key?(object)

      @parents[object] = parent
      @queue << object
    end

    def children(object) = without_internals(ObjectSpace.reachable_objects_from(object) || [])

    # Looks through Ruby's internal objects. A wrapper shows its object's address; asking for an id crashes Ruby 4.0.
    def without_internals(objects)
      objects.each do |object|
        next unless INTERNAL === object

        @internals[object.inspect] ||= objects.concat(ObjectSpace.reachable_objects_from(object) || []) && true
      end.grep_v(INTERNAL)
    end

    # An RObject's memory is Ruby's own.
    def pooled?(object) = @arrays === object && !(defined?(::Cumo::RObject) && ::Cumo::RObject === object)

    # A view refers to one array that is none of its variables.
    def base_of(object)
      ObjectSpace.reachable_objects_from(object).find { @arrays === _1 && !names(object).key?(_1) } if pooled?(object)
    end

    def find(object)
      if Buffer === object
        Find.new(trail(object), "Buffer[#{Text.bytes(object.size)}]", object.size) unless object.freed?
      elsif owns_memory?(object)
        kind = "#{HolderNames.class_of(object).delete_prefix("Cumo::")}[#{object.shape.join(",")}]"
        views = @views[object] if @views[object]&.first.equal?(@parents[object])
        Find.new(trail(object), kind, object.byte_size, views&.sum(&:byte_size))
      end
    end

    # Cumo counts an array's memory in its size only while it has some.
    def owns_memory?(array)
      return false if !pooled?(array) || base_of(array)

      empty = HolderNames.ask(Class, :allocate, array.class)
      ObjectSpace.memsize_of(array) - ObjectSpace.memsize_of(empty) >= array.byte_size
    end

    def names(owner)
      @names[owner] ||= {}.compare_by_identity.tap { |all| HolderNames.inside(owner).each { all[_1[1]] ||= _1[0] } }
    end

    # It loops, as a linked list can be deeper than the stack.
    def trail(object)
      way = [object]
      way << @parents[way.last] until @trails.key?(way.last) || String === @parents[way.last]
      @trails[way.last] ||= [[@parents[way.last]]]
      way.reverse.each_cons(2) { |parent, child| @trails[child] = extended(@trails[parent], step(parent, child)) }
      @trails[object]
    end

    def step(parent, child)
      name = names(parent)[child]
      !name && @arrays === parent ? [VIEW] : [HolderNames.class_of(parent), *name]
    end

    # A path that meets a class again, or a name for the third time, is in a graph, and is cut where that began.
    def extended(trail, step)
      return trail if trail.last.last == FOLD

      of_class, of_name = [0, 1].map { |part| (1...trail.size).select { step[1] && trail[_1][part] == step[part] } }
      cut = [of_class.first, (of_name.first if of_name.size > 1), (MAX_STEPS if trail.size > MAX_STEPS)].compact.min
      cut ? [*trail.first(cut), [trail[cut].first, FOLD]] : [*trail, step]
    end
  end
  private_constant :HolderSearch
end
# rubocop:enable Style/CaseEquality
