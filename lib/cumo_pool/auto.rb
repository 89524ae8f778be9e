# frozen_string_literal: true

# The whole gem, but for Cumo's names: no Cumo constant exists until Cumo itself loads. So a library that
# picks its back end by `defined?(Cumo)` is not misled.

# A second copy, found by another path, would fight the first over Cumo's import slots.
return if defined?(CumoPool) && CumoPool.respond_to?(:attached?)

require_relative "version"
require_relative "errors"
require_relative "native"
require_relative "buffer"
require_relative "stream"
require_relative "stream_pool"
require_relative "allocator"
require_relative "pool"
require_relative "building_blocks"
require_relative "c_api"
require_relative "memory_pool"
require_relative "cumo_namespace"
require_relative "attachment"
require_relative "default_pool"
require_relative "limits"
require_relative "pacing"
require_relative "scope"
require_relative "fits"
require_relative "out_of_memory"
require_relative "profile"
require_relative "summary"
require_relative "trace"

CumoPool.const_get(:Attachment).start
