# frozen_string_literal: true

require "objspace"
require_relative "paths"
require_relative "roots"

# rubocop:disable Style/CaseEquality -- a BasicObject has no is_a?
module CumoPool
  # One breadth-first walk of the heap. It meets each object once, by its shortest path, and calls no
  # method that a program's own classes could define. A view leads to its base only if nothing else does.
  class HolderSearch
    INTERNAL = ObjectSpace::InternalObjectWrapper
    ALLOCATE = Class.instance_method(:allocate)

    # One array or buffer that has memory. +viewed_bytes+ is nil unless a view led to it.
    Find = Struct.new(:trail, :kind, :bytes, :viewed_bytes)

    # +bindings+ are those of the caller's frames.
    def initialize(bindings)
      @roots = HolderRoots.new(bindings)
      @arrays = HolderPaths.array_class
      # The queue, and for each object the index of its parent, or else its root: a name or a module.
      @objects = []
      @parents = []
      @seen = {}.compare_by_identity
      @seen_internal = {}
      @next = 0
      @found = []
      @empty_sizes = {}
      # The indices of each base's views, until all else has been walked. Then, by its index, the bytes that they show.
      @views = {}.compare_by_identity
      @viewed_bytes = {}
      [self, @objects, @seen, @views, *@roots.excluded].each { @seen[_1] = true }
    end

    def finds
      @roots.each_round do |roots|
        roots.each { |root, objects| objects.each { add(_1, root) } }
        walk
      end
      paths = HolderPaths.new(@objects, @parents)
      @found.map { |index, bytes| Find.new(paths.to(index), kind(@objects[index]), bytes, @viewed_bytes[index]) }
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
        visit(@objects[@next])
        @next += 1
        add_bases if @next == @objects.size
      end
    end

    def visit(object)
      children = children_of(object)
      bytes = own_bytes(object, children)
      @found << [@next, bytes] if bytes.positive?
      base = base_of(object, children)
      (@views[base] ||= []) << @next if base
      children.each { add(_1, @next) unless base.equal?(_1) }
    end

    def add_bases
      @views.each do |base, views|
        @viewed_bytes[@objects.size] = views.sum { @objects[_1].byte_size } unless @seen.key?(base)
        add(base, views.first)
      end
      @views.clear
    end

    def children_of(object) = ObjectSpace.reachable_objects_from(object) || []

    # A view refers to one array that is none of its variables.
    def base_of(object, children)
      return unless pooled?(object)

      variables = HolderRoots.instance_variables_of(object).map(&:last)
      children.find { |child| @arrays === child && variables.none? { child.equal?(_1) } }
    end

    # An RObject's memory is Ruby's own.
    def pooled?(object) = @arrays === object && !(defined?(::Cumo::RObject) && ::Cumo::RObject === object)

    def own_bytes(object, children)
      if Buffer === object
        object.freed? ? 0 : object.size
      else
        pooled?(object) && !base_of(object, children) && allocated?(object) ? object.byte_size : 0
      end
    end

    # Cumo counts an array's memory in its size only while it has some.
    def allocated?(array)
      empty = @empty_sizes[array.class] ||= ObjectSpace.memsize_of(ALLOCATE.bind_call(array.class))
      ObjectSpace.memsize_of(array) - empty >= array.byte_size
    end

    def kind(object)
      return "Buffer[#{Text.bytes(object.size)}]" if Buffer === object

      "#{HolderPaths.class_name(object).delete_prefix("Cumo::")}[#{object.shape.join(",")}]"
    end
  end
  private_constant :HolderSearch
end
# rubocop:enable Style/CaseEquality
