# frozen_string_literal: true

module TestSupport
  # Managed memory can hang a card, so whatever runs on one shares a fixed budget.
  module GpuBudget
    MOST_MIB = 8192
    UNITS = { "" => 1, "b" => 1, "kb" => 1e3, "mb" => 1e6, "gb" => 1e9,
              "kib" => 1 << 10, "mib" => 1 << 20, "gib" => 1 << 30 }.freeze

    class << self
      # The variables for one of so many processes. They only ever lower what `env` already says.
      # MANAGED_CAP_MIB is for a preload that caps Cumo's own allocations, where one is in use.
      def share(processes, env = ENV)
        cap = [MOST_MIB, *Integer(env.fetch("MANAGED_CAP_MIB", ""), 10, exception: false)].min
        { "CUMO_MEMORY_POOL_LIMIT" => "#{[MOST_MIB, *limit_mib(env)].min / processes}MiB",
          "MANAGED_CAP_MIB" => (cap / processes).to_s }
      end

      # nil unless the limit is a plain size: a share of an unknown card could be anything.
      def limit_mib(env)
        number, unit = env["CUMO_MEMORY_POOL_LIMIT"]&.downcase&.match(/\A\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*\z/)&.captures
        (number.to_r * UNITS[unit] / (1 << 20)).ceil if UNITS.key?(unit)
      end
    end
  end
end
