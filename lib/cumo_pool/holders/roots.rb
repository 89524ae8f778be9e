# frozen_string_literal: true

module CumoPool
  # Where a search for holders starts. Roots with a name that the program's author knows come first.
  class HolderRoots
    # Reading these opens a file or warns.
    UNREADABLE = %i[$FILENAME $IGNORECASE].freeze
    VM_ROOTS = { "machine_context" => "the stack of this thread" }.freeze
    INSTANCE_VARIABLES = Kernel.instance_method(:instance_variables)
    INSTANCE_VARIABLE = Kernel.instance_method(:instance_variable_get)
    MODULE_NAME = Module.instance_method(:name)

    class << self
      # Both give pairs of a name and a value.
      def instance_variables_of(object)
        INSTANCE_VARIABLES.bind_call(object).map { [_1.name, INSTANCE_VARIABLE.bind_call(object, _1)] }
      end

      def locals_of(scope) = scope.local_variables.grep_v(/\A_\d\z/).map { [_1.name, scope.local_variable_get(_1)] }
    end

    def initialize(bindings)
      @bindings = [*bindings, TOPLEVEL_BINDING]
      @modules = ObjectSpace.each_object(Module).select { MODULE_NAME.bind_call(_1) }
      @threads = Thread.list
    end

    # Roots in their own right, which no path leads through.
    def excluded = [self, *@modules, *@threads]

    # Yields pairs of a root and what it holds. Each round gets only what the earlier ones did not reach.
    # A module stands for its constants and variables, and any other root is a name.
    def each_round
      yield singly(globals) + @modules.map { [_1, held_by(_1)] } + singly(thread_locals + locals)
      yield @threads.map { ["the stack of #{name(_1)}", held_by(_1)] }
      yield ObjectSpace.reachable_objects_from_root.map { |root, all| [VM_ROOTS[root] || "Ruby's #{root}", all] }
    end

    private

    def singly(variables) = variables.map { |name, value| [name, [value]] }
    def held_by(object) = ObjectSpace.reachable_objects_from(object)

    def globals
      (global_variables.grep(/\A\$([[:alpha:]]|_.)/) - UNREADABLE).map do |name|
        read = "#{name} if defined?(#{name})"
        [name.name, TOPLEVEL_BINDING.eval(read)]
      end
    end

    # Outermost first, since a variable that is passed down is best known where it began.
    def locals
      @bindings.reverse.flat_map { self.class.locals_of(_1) + self.class.instance_variables_of(_1.receiver) }
    end

    def thread_locals
      @threads.flat_map do |thread|
        thread.keys.map { ["#{name(thread)}[#{_1.inspect}]", thread[_1]] } +
          thread.thread_variables.map { ["#{name(thread)}[#{_1.inspect}]", thread.thread_variable_get(_1)] }
      end
    end

    def name(thread)
      return "Thread.main" if thread == Thread.main

      thread.name ? "Thread #{Text.printable(thread.name).inspect}" : "a Thread"
    end
  end
  private_constant :HolderRoots
end
