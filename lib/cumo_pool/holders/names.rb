# frozen_string_literal: true

module CumoPool
  # What a program calls its objects. It calls no method that the program's own classes could define.
  module HolderNames
    # Reading these opens a file or warns.
    UNREADABLE = %i[$FILENAME $IGNORECASE].freeze
    OWN_FOLDER = "#{File.dirname(__dir__)}/".freeze

    class << self
      def ask(owner, method, object, *arguments) = owner.instance_method(method).bind_call(object, *arguments)
      def class_of(object) = ask(Module, :name, ask(Kernel, :class, object)) || "an anonymous class"

      def of_thread(thread)
        return "Thread.main" if thread == Thread.main

        thread.name ? "Thread #{thread.name.inspect}" : "a Thread"
      end

      # Pairs of a name and a value. Outer frames come first, as a variable is best known where it began.
      def roots(bindings, modules)
        callers = bindings.reverse.reject { _1.source_location.first.start_with?(OWN_FOLDER) }
        frames = [TOPLEVEL_BINDING, *callers].flat_map { inside(_1) + instance_variables_of(_1.receiver) }
        globals + modules.flat_map { in_module(_1) } + Thread.list.flat_map { in_thread(_1) } + frames
      end

      # The same for what one object keeps.
      def inside(owner)
        case owner
        when Struct then ask(Struct, :each_pair, owner).map { |name, value| [name.name, value] }
        when Binding then owner.local_variables.grep_v(/\A_\d\z/).map { [_1.name, owner.local_variable_get(_1)] }
        when Proc then inside(owner.binding)
        else instance_variables_of(owner)
        end
      rescue ArgumentError # The Proc is written in C.
        []
      end

      private

      def instance_variables_of(object)
        ask(Kernel, :instance_variables, object).map { [_1.name, ask(Kernel, :instance_variable_get, object, _1)] }
      end

      def globals
        names = global_variables.grep(/\A\$([[:alpha:]]|_.)/) - UNREADABLE
        names.map { [_1.name, TOPLEVEL_BINDING.eval(format("%<name>s if defined?(%<name>s)", name: _1))] }
      end

      def in_thread(thread)
        thread.keys.map { ["#{of_thread(thread)}[#{_1.inspect}]", thread[_1]] } +
          thread.thread_variables.map { ["#{of_thread(thread)}[#{_1.inspect}]", thread.thread_variable_get(_1)] }
      end

      def in_module(owner)
        warned = Warning[:deprecated]
        Warning[:deprecated] = false
        call = ->(method, *arguments) { ask(Module, method, owner, *arguments) }
        loaded = call[:constants, false].select { !call[:autoload?, _1, false] && call[:const_defined?, _1, false] }
        shared = call[:class_variables, false].map { [_1, call[:class_variable_get, _1]] }
        loaded.map { ["#{call[:name]}::#{_1}".delete_prefix("Object::"), call[:const_get, _1, false]] } +
          (instance_variables_of(owner) + shared).map { |name, value| ["#{call[:name]}.#{name}", value] }
      ensure
        Warning[:deprecated] = warned
      end
    end
  end
  private_constant :HolderNames
end
