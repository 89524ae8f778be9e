# frozen_string_literal: true

require "rbconfig"

module TestSupport
  # Managed memory can hang a card, so whatever runs on one shares a fixed budget.
  module GpuBudget
    MOST_MIB = 8192
    LIB = File.expand_path("../../lib", __dir__)
    PARSE = 'require "cumo_pool"; print((CumoPool.const_get(:Native).parse_size(ARGV[0]) rescue nil))'

    class << self
      # The variables for one of so many processes. They only ever lower what `env` already says.
      # MANAGED_CAP_MIB is for a preload that caps Cumo's own allocations, where one is in use.
      def share(processes, env = ENV)
        cap = [MOST_MIB, *Integer(env.fetch("MANAGED_CAP_MIB", ""), 10, exception: false)].min
        { "CUMO_MEMORY_POOL_LIMIT" => "#{[MOST_MIB, *limit_mib(env)].min / processes}MiB",
          "MANAGED_CAP_MIB" => (cap / processes).to_s }
      end

      def limit_mib(env) = bytes(env["CUMO_MEMORY_POOL_LIMIT"].to_s)&.then { _1.fdiv(1 << 20).ceil }

      # A size as the gem reads it, or nil: a share of an unknown card could be anything. The gem takes its
      # limit when it loads, so it must not load here before that limit is set.
      def bytes(text)
        (@bytes ||= {}).fetch(text) do
          env = { "CUMO_MEMORY_POOL_LIMIT" => nil, "CUMO_MEMORY_POOL_TRACE" => nil }
          answer = IO.popen(env, [RbConfig.ruby, "-I", LIB, "-e", PARSE, "--", text], &:read)
          raise "the gem does not load: run `rake compile`" unless Process.last_status.success?

          @bytes[text] = Integer(answer, exception: false)
        end
      end
    end
  end
end
