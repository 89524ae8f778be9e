# frozen_string_literal: true

module CumoPool
  # Puts into words the paths that a search found. Only objects on the way to an array are named, each
  # once. Where a path repeats itself, as in a linked list or a graph, "…" stands for the way between.
  class HolderPaths
    FOLD = "…"
    VIEW = ["a view"].freeze
    # A path repeats itself when it meets a class again, or a variable's name after this many of it.
    SAME_NAMES = 2
    # Containers, which have no names, nest a few deep in any program.
    MAX_NESTING = 4
    CLASS = Kernel.instance_method(:class)

    def self.class_name(object)
      type = CLASS.bind_call(object)
      HolderRoots::MODULE_NAME.bind_call(type) || "an anonymous class"
    end

    def self.array_class = defined?(::Cumo::NArray) ? ::Cumo::NArray : Class.new

    def initialize(objects, parents)
      @arrays = self.class.array_class
      @objects = objects
      @parents = parents
      # By index: the steps that lead to the object, and the last real object among them.
      @trails = {}
      @names = {}.compare_by_identity
    end

    # The steps up to the object at +index+, without the object itself.
    def to(index)
      unknown = []
      at = index
      while at.is_a?(Integer) && !@trails.key?(at)
        unknown << at
        at = @parents[at]
      end
      unknown.reverse_each { @trails[_1] = trail(@objects[_1], @parents[_1]) }
      @trails[index].first
    end

    private

    # A step is an object's class, with the name under which it keeps the next if there is one.
    def trail(object, parent)
      case parent
      when String then [[[parent]], nil]
      when Module then [[[names(parent)[object] || HolderRoots::MODULE_NAME.bind_call(parent)]], parent]
      else extend_trail(object, @objects[parent], *@trails[parent])
      end
    end

    # Ruby's internal objects are no steps. +holder+ is the last real object before them.
    def extend_trail(object, parent, steps, holder)
      case parent
      when ObjectSpace::InternalObjectWrapper
        name = holder && names(holder)[object]
        return [steps, holder] unless name

        # From Ruby 4.0 a module keeps its variables in one, and their names include the module's.
        [(holder in Module) && steps.one? ? [[name]] : [*steps, [name]], nil]
      else
        step = [self.class.class_name(parent), *names(parent)[object]]
        [step.one? && (parent in ^@arrays) ? [*steps, VIEW] : fold(steps, step), parent]
      end
    end

    # After a fold only the latest step is kept, so a trail stays short however long the path.
    def fold(steps, step)
      start = [repeat_start(steps, step), steps.index { _1.last == FOLD }].compact.min
      start ? [*steps.first(start), [steps[start].first, FOLD], step] : [*steps, step]
    end

    def repeat_start(steps, step)
      type, name = step
      of_class = (1...steps.size).select { steps[_1][0] == type }
      return (of_class.first if of_class.size >= MAX_NESTING) unless name

      of_name = (1...steps.size).select { steps[_1][1] == name }
      [of_class.first, (of_name.first if of_name.size >= SAME_NAMES)].compact.min
    end

    # What +owner+ calls each object that it keeps.
    def names(owner)
      @names[owner] ||= variables(owner).each_with_object({}.compare_by_identity) do |(name, value), names|
        names[value] ||= name
      end
    end

    def variables(owner)
      case owner
      when Module then module_variables(owner)
      when Struct then Struct.instance_method(:each_pair).bind_call(owner).map { |name, value| [name.name, value] }
      when Proc then closure(owner)
      when Binding then HolderRoots.locals_of(owner)
      else HolderRoots.instance_variables_of(owner)
      end
    end

    def closure(block)
      HolderRoots.locals_of(block.binding)
    rescue ArgumentError # It is written in C.
      []
    end

    def module_variables(owner)
      title = HolderRoots::MODULE_NAME.bind_call(owner) || "an anonymous module"
      ask = ->(method, *arguments) { Module.instance_method(method).bind_call(owner, *arguments) }
      constants = quietly do
        loaded = ask[:constants, false].reject { ask[:autoload?, _1, false] }
        loaded.map { [Object.equal?(owner) ? _1.name : "#{title}::#{_1}", ask[:const_get, _1, false]] }
      end
      shared = ask[:class_variables, false].map { [_1.name, ask[:class_variable_get, _1]] }
      constants + (HolderRoots.instance_variables_of(owner) + shared).map { |name, value| ["#{title}.#{name}", value] }
    end

    def quietly
      before = Warning[:deprecated]
      Warning[:deprecated] = false
      yield
    ensure
      Warning[:deprecated] = before
    end
  end
  private_constant :HolderPaths
end
