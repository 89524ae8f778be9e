# frozen_string_literal: true

module CumoPool
  # Puts into words the paths that a search found. Only objects on the way to an array are named, each
  # once. Where a path comes back to a class, as in a linked list or a graph, "…" stands for the way between.
  class HolderPaths
    MAX_NESTING = 4
    CLASS = Kernel.instance_method(:class)

    def self.class_name(object)
      type = CLASS.bind_call(object)
      HolderRoots::MODULE_NAME.bind_call(type) || "an anonymous class"
    end

    def initialize(objects, parents)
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
      @trails[index].first.flatten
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
        [fold(steps, step), parent]
      end
    end

    # Containers, which have no names, nest a few deep in any program.
    def fold(steps, step)
      repeats = steps.each_index.select { _1.positive? && steps[_1].first == step.first }
      return [*steps, step] if repeats.size < (step.size > 1 ? 1 : MAX_NESTING)

      [*steps.first(repeats.first), [step.first, "…"], step]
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
