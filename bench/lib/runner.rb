# frozen_string_literal: true

require "tmpdir"
require_relative "build"
require_relative "limit"
require_relative "results"

module Bench
  # Runs one program once, in a process of its own, and gives the record of that run.
  class Runner
    HOST = File.join(__dir__, "program_host.rb")

    def initialize
      @preloads = Build.preloads
    end

    # `limit` is in bytes, and can only lower the usual one.
    def record(program, configuration, limit: nil)
      env = configuration.full_env
      env = env.merge("CUMO_MEMORY_POOL_LIMIT" => [limit, Limit.bytes].min.to_s) if limit
      outcome = Dir.mktmpdir("bench") { |folder| measure(program, configuration, Limit.apply(env, @preloads), folder) }
      { work: program.name, group: program.group, configuration: configuration.name, **outcome }
    end

    private

    def measure(program, configuration, env, folder)
      child = start(program, configuration, program.env.merge(env), folder)
      errors = child.errors.empty? ? {} : { errors: child.errors[0, 2 * KIB] }
      return { failure: child.failure, **errors } if child.failure

      measured = Results.parse(File.join(folder, "measured.json"))
      # A server that lost requests has no answer to compare.
      measured[:result] = program.result(child.output, folder) if measured.fetch(:failed_requests, 0).zero?
      failure = configuration.objection(measured[:extension]) || objection(measured[:result])
      (failure ? { failure: } : measured).merge(errors)
    rescue Error => e
      { failure: e.message }
    end

    # CuPy takes no managed memory, and the preloads could not find the CUDA runtime that it loads privately.
    def start(program, configuration, env, folder)
      if configuration.cupy?
        return Child.new(Toolkit.python, program.in_cupy, folder, env: env.merge("LD_PRELOAD" => nil))
      end

      Child.ruby(*configuration.ruby_flags, HOST, *program.host_arguments(folder, scoped: configuration.scoped?), env:)
    end

    def objection(result)
      numbers = result&.fetch(:numbers) or return
      return if numbers.any? && numbers.all? { |number| Float(number, exception: false)&.finite? }

      "the program's answer is not finite numbers: #{numbers.first(5)}"
    end
  end
end
