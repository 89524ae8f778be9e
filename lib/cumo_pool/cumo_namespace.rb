# frozen_string_literal: true

module CumoPool
  # Gives Cumo::CUDA the gem's pool and errors. It declares what Cumo has not yet, and Cumo reopens that.
  module CumoNamespace
    # Explains the missing constants of a Cumo that only the gem has declared.
    module MissingCumo
      private

      def const_missing(name)
        return super if Cumo.const_defined?(:NArray, false)

        error = NameError.new(<<~TEXT.tr("\n", " ").strip, name, receiver: self)
          uninitialized constant #{self}::#{name}. Cumo is not loaded: the module Cumo exists only because
          `require "cumo_pool"` declares Cumo::CUDA. Load Cumo with `require "cumo/narray"`, or, for a program
          that can do without it, use `require "cumo_pool/auto"`, which declares nothing until Cumo loads
        TEXT
        error.set_backtrace(caller)
        raise error
      end
    end

    class << self
      def declare
        return if @declared

        cumo = constant(Object, :Cumo) { Module.new.extend(MissingCumo) }
        cuda = constant(cumo, :CUDA) { Module.new.extend(MissingCumo) }
        constant(cuda, :MemoryPool) { Module.new }.extend(MemoryPoolMethods)
        Native.use_cumo_errors(error(cuda, :OutOfMemoryError, AnyOutOfMemory),
                               error(cuda, :RuntimeError, AnyDriverError))
        @declared = true
      end

      private

      def constant(parent, name)
        parent.const_defined?(name, false) ? parent.const_get(name, false) : parent.const_set(name, yield)
      end

      # Cumo fails to load if the superclass differs from its own.
      def error(cuda, name, kind) = constant(cuda, name) { Class.new(StandardError) }.include(kind)
    end
  end
  private_constant :CumoNamespace
end
