# frozen_string_literal: true

require_relative "bench"
require_relative "../../test/support/gpu_budget"

module Bench
  # Holds every measured process to a memory limit, because too much managed memory can hang a card.
  module Limit
    # Room for the largest trace, and far below what a data-centre card has free.
    MOST = 8 * GIB

    module_function

    # `env` with the limit added. Limits that are already lower stay, and so do the caller's preloads.
    def apply(env, preloads)
      current = ENV.to_h.merge(env)
      bytes = bytes(current["CUMO_MEMORY_POOL_LIMIT"])
      cap = [bytes / MIB, Integer(current["MANAGED_CAP_MIB"].to_s, 10, exception: false)&.abs].compact.min
      libraries = [*preloads, Bench.option("LD_PRELOAD"), env["LD_PRELOAD"]].compact.uniq
      env.merge("CUMO_MEMORY_POOL_LIMIT" => bytes.to_s, "BENCH_LIMIT_BYTES" => bytes.to_s,
                "MANAGED_CAP_MIB" => cap.to_s, "LD_PRELOAD" => libraries.join(":"))
    end

    def bytes(text = Bench.option("CUMO_MEMORY_POOL_LIMIT"))
      return MOST if text.to_s.strip.empty?

      size = TestSupport::GpuBudget.bytes(text)
      raise Error, "the benchmarks need CUMO_MEMORY_POOL_LIMIT as a size such as 4GiB, not #{text.inspect}" unless size

      [size, MOST].min
    end
  end
end
