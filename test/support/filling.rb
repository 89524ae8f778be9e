# frozen_string_literal: true

module TestSupport
  # Runs a snippet under a limit, or with nil under the default one.
  module Filling
    # Keeps blocks until one is refused, and returns them with the error.
    FILL = <<~RUBY.gsub("\n", "; ")
      def take(bytes) = defined?(Cumo::UInt8) ? cumo_array(bytes) : CumoPool.allocate(bytes)
      def fill(bytes, kept = [])
        2000.times { kept << take(bytes) }
        flunk "2000 blocks of \#{bytes} bytes were granted"
      rescue Cumo::CUDA::OutOfMemoryError, Cumo::CUDA::RuntimeError => e
        [kept, e]
      end
    RUBY

    def limited(code, limit = "1GiB", env: {}, **options)
      in_child(FILL + code, env: { CUMO_MEMORY_POOL_LIMIT: limit, **env }, **options)
    end
  end
end
