# frozen_string_literal: true

require "objspace"
require_relative "paths"
require_relative "roots"

# rubocop:disable Style/CaseEquality -- a BasicObject has no is_a?
module CumoPool
  # One breadth-first walk of the heap. It meets each object once, by its shortest path, and calls no
  # method that a program's own classes could define.
  class HolderSearch
    INTERNAL = ObjectSpace::InternalObjectWrapper
    ALLOCATE = Class.instance_method(:allocate)

    # +bindings+ are those of the caller's frames.
    def initialize(bindings)
      @roots = HolderRoots.new(bindings)
      @arrays = defined?(::Cumo::NArray) ? ::Cumo::NArray : Class.new
      # The queue, and for each object the index of its parent, or else its root: a name or a module.
      @objects = []
      @parents = []
      @seen = {}.compare_by_identity
      @seen_internal = {}
      @next = 0
      @found = []
      @empty_sizes = {}
      [self, @objects, @seen, *@roots.excluded].each { @seen[_1] = true }
    end

    def holders
      @roots.each_round do |roots|
        roots.each { |root, objects| objects.each { add(_1, root) } }
        walk
      end
      group
    ensure
      # A stale pointer to this search must not keep the program's objects alive.
      [@objects, @seen].each(&:clear)
    end

    private

    # A wrapper pins its object and shows the address. Asking it for an id crashes Ruby 4.0.
    def add(object, parent)
      seen, key = INTERNAL === object ? [@seen_internal, object.inspect] : [@seen, object]
      return if seen.key?(key)

      seen[key] = true
      @objects << object
      @parents << parent
    end

    def walk
      while @next < @objects.size
        object = @objects[@next]
        children = children_of(object)
        bytes = own_bytes(object, children)
        @found << [@next, bytes] if bytes.positive?
        children.each { add(_1, @next) }
        @next += 1
      end
    end

    def children_of(object) = ObjectSpace.reachable_objects_from(object) || []

    def own_bytes(object, children)
      if Buffer === object
        object.freed? ? 0 : object.size
      else
        @arrays === object && allocated?(object, children) ? object.byte_size : 0
      end
    end

    # Cumo counts an array's memory in its size only while it has some. A view has its base's, and an
    # RObject's is Ruby's own.
    def allocated?(array, children)
      return false if defined?(::Cumo::RObject) && ::Cumo::RObject === array

      bases = children.count { @arrays === _1 }
      return false if bases > array.instance_variables.count { @arrays === array.instance_variable_get(_1) }

      empty = @empty_sizes[array.class] ||= ObjectSpace.memsize_of(ALLOCATE.bind_call(array.class))
      ObjectSpace.memsize_of(array) - empty >= array.byte_size
    end

    def kind(object)
      return "Buffer[#{Text.bytes(object.size)}]" if Buffer === object

      "#{HolderPaths.class_name(object).delete_prefix("Cumo::")}[#{object.shape.join(",")}]"
    end

    def group
      paths = HolderPaths.new(@objects, @parents)
      groups = @found.group_by { |index, _| paths.to(index) }.map do |path, members|
        kinds = members.group_by { |index, _| kind(@objects[index]) }.sort_by { |_, alike| -alike.sum(&:last) }
        Holder.new(path:, contents: kinds.to_h.transform_values(&:size), bytes: members.sum(&:last))
      end
      groups.sort_by { [-_1.bytes, _1.path] }
    end
  end
  private_constant :HolderSearch
end
# rubocop:enable Style/CaseEquality
