# frozen_string_literal: true

module Bench
  # What a measured process has loaded, so that its parent can check that it measured the right thing.
  module Loaded
    module_function

    def gem? = defined?(CumoPool) && CumoPool.respond_to?(:attached?) && CumoPool.attached?

    def versions
      extension = File.realpath($LOADED_FEATURES.grep(%r{/cumo_pool\.so\z}).first) if gem?
      { cumo: Cumo::VERSION, extension: }
    end
  end
end
