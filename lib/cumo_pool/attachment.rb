# frozen_string_literal: true

module CumoPool
  # Takes over from Cumo's own pool, whichever of the two is loaded first.
  module Attachment
    # The values of CUMO_MEMORY_POOL that turn Cumo's own pool off. A Cumo with streams takes more of them.
    OLD_OFF = /\A(OFF|0|NO)\z/
    NEW_OFF = /\A(off|0|no|false)\z/i

    CUMO_MODULE = /\ACumo(::|\z)/
    # A class may have its own idea of +name+.
    MODULE_NAME = Module.instance_method(:name)

    # Cumo's own error for a fork only says that CUDA is not initialised.
    module ForkedChild
      def to_s
        "#{super}; CUDA cannot be used in a forked child, because its parent used it first through cumo_pool; " \
          "fork before the first allocation, pool or stream"
      end
    end

    class << self
      # Why Cumo is on its own pool, if attaching was tried and failed.
      attr_reader :failure

      # Cumo loads its library by require_relative, which no hook sees, and the library sets Cumo's switch
      # last of all. So watch for the module body that comes next: Cumo's own.
      def start
        return attach if cumo_loaded?

        @watch = TracePoint.new(:class) do |event|
          attach(just_loaded: true) if CUMO_MODULE.match?(MODULE_NAME.bind_call(event.self)) && cumo_loaded?
        end.tap(&:enable)
        @errors = TracePoint.new(:raise) { explain(_1.raised_exception) }.tap(&:enable)
      end

      def attached?
        attach if !@tried && Ractor.current == Ractor.main && cumo_loaded?
        @attached == true
      end

      # Cumo's library is defining its pool. A loader other than Cumo's may open no module afterwards, so attach as
      # the library goes on to its next one.
      def expect_cumo
        return if @tried || caller_locations.any? { _1.path&.end_with?("/cumo.rb") }

        attaching = -> { attach(just_loaded: true) }
        Cumo::CUDA.const_set(:Runtime, Module.new).define_singleton_method(:singleton_method_added) do |name|
          attaching.call unless name == :singleton_method_added
        end
      end

      private

      def pool = Cumo::CUDA::MemoryPool

      # Cumo raises while it loads, before there is anything to attach to.
      def explain(error)
        return unless Native.cuda_inherited? && MODULE_NAME.bind_call(error.class) == "Cumo::CUDA::DriverError"

        error.extend(ForkedChild) unless error.frozen?
      end

      # Ruby lists a library once its Init function has returned. Naming Cumo any sooner could autoload it.
      def cumo_loaded?
        return false unless Object.const_defined?(:Cumo) && $LOADED_FEATURES.any? { _1.end_with?("/cumo.so") }

        defined?(Cumo::CUDA::MemoryPool) && pool.singleton_methods(false).any?
      end

      def attach(just_loaded: false)
        return if @tried

        # Half attached, Cumo's own `enable` could switch its pool on over ours.
        Thread.handle_interrupt(Object => :never) do
          @tried = true
          [@watch, @errors].each { _1&.disable }
          CumoNamespace.declare
          @failure = take_over(just_loaded).freeze
          @attached = @failure.nil?
        end
        warn "cumo_pool: Cumo stays on its own pool, because #{@failure}" if @failure
      end

      def take_over(just_loaded)
        was_on = pool.disable
        if (failure = Native.rebind)
          pool.enable if was_on
          return failure
        end
        # A difference from its default is the program's own choice, made before the gem came.
        Native.switch(was_on) unless just_loaded || was_on == on_by_default?
        uncover_methods
        nil
      end

      def on_by_default?
        off = Cumo::CUDA::Runtime.respond_to?(:current_stream) ? NEW_OFF : OLD_OFF
        !off.match?(ENV.fetch("CUMO_MEMORY_POOL", "").b)
      end

      def uncover_methods
        methods = pool.singleton_class
        methods.alias_method :cumo_free_all_blocks, :free_all_blocks
        methods.send(:private, :cumo_free_all_blocks)
        (MemoryPoolMethods.public_instance_methods & pool.singleton_methods(false)).each { methods.remove_method(_1) }
      end
    end
  end
  private_constant :Attachment
end
