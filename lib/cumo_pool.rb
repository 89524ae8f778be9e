# frozen_string_literal: true

require_relative "cumo_pool/auto"

# Cumo::CUDA::MemoryPool and its errors, with or without Cumo.
CumoPool.const_get(:CumoNamespace).declare
