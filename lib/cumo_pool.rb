# frozen_string_literal: true

require_relative "cumo_pool/auto"

# Cumo::CUDA::MemoryPool and its errors, with or without Cumo. If an older copy of the gem loaded first,
# it has no CumoNamespace, and has declared them already.
CumoPool.const_get(:CumoNamespace).declare if CumoPool.const_defined?(:CumoNamespace)
