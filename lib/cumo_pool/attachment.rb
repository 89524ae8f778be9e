# frozen_string_literal: true

module CumoPool
  # Takes over from Cumo's own pool, whichever of the two is loaded first.
  module Attachment
    # Before this version, Cumo frees by the state of its switch, not by who allocated.
    FREES_BY_OWNER = [0, 5, 6].freeze

    # The only values that turn Cumo's own pool off.
    CUMO_OFF = %w[OFF 0 NO].freeze

    class << self
      # Why Cumo is on its own pool, if attaching was tried and failed.
      attr_reader :failure

      def start
        attach if cumo_loaded?
      end

      def attached?
        attach if !@tried && Ractor.current == Ractor.main && cumo_loaded?
        @attached == true
      end

      # Cumo's library is defining its methods, and sets its switch only afterwards. It is loaded by
      # require_relative, which no hook sees, so watch for the next module body: Cumo's own. Another
      # loader may have none. Watching its return costs Ruby its call caches, so only then.
      def expect_cumo
        return if @tried || @watch

        by_cumo = caller_locations.any? { _1.path&.end_with?("/cumo.rb") }
        @watch = TracePoint.new(by_cumo ? :class : :c_return) { attach if cumo_loaded? }
        @watch.enable
      end

      private

      def pool = Cumo::CUDA::MemoryPool

      # Ruby lists a library once its Init function has returned.
      def cumo_loaded? = pool.singleton_methods(false).any? && $LOADED_FEATURES.any? { _1.end_with?("/cumo.so") }

      def attach
        return if @tried

        # Half attached, Cumo's own `enable` could switch its pool on over ours.
        Thread.handle_interrupt(Object => :never) do
          @tried = true
          @watch&.disable
          @failure = (live_blocks_problem || take_over).freeze
          @attached = @failure.nil?
        end
        warn "cumo_pool: Cumo stays on its own pool, because #{@failure}" if @failure
      end

      def live_blocks_problem
        version = Cumo.const_defined?(:VERSION, false) ? Cumo.const_get(:VERSION) : "0"
        return unless (version.split(".").map(&:to_i) <=> FREES_BY_OWNER) == -1 && pool.used_bytes.positive?

        "Cumo #{version} cannot hand over arrays that already exist; require cumo_pool before making any"
      end

      def take_over
        was_on = pool.disable
        if (failure = Native.rebind)
          pool.enable if was_on
          return failure
        end
        # A difference from its default is the program's own choice, made before the gem came.
        Native.switch(was_on) if was_on == CUMO_OFF.include?(ENV.fetch("CUMO_MEMORY_POOL", nil))
        uncover_methods
        nil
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
