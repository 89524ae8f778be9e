# frozen_string_literal: true

require "tmpdir"
require_relative "build"
require_relative "core_report"
require_relative "limit"
require_relative "load"
require_relative "results"

module Bench
  # rake bench:core. Drives the program in bench/pool, which runs the pool on a simulated card.
  class CoreRun
    # Blocks of distinct sizes, of which every other one is freed: 70 holes, and 4,000.
    FRAGMENTED_BLOCKS = [140, 8000].freeze
    LIVE_BLOCKS = [1000, 10_000, 100_000, 1_000_000].freeze
    TIMED_PAIRS = 1_000_000
    # Instruction counts do not vary, so few pairs do.
    COUNTED_PAIRS = 100_000
    # Building a million live blocks under valgrind, on a small machine.
    VALGRIND_SECONDS = 300
    THREADS = [1, 2, 4, 8].freeze
    EXPERIMENTS = %w[holes live threads].freeze

    def initialize
      @recipes = Bench.choose("BENCH_LOADS", Load.recipes + EXPERIMENTS.map { |name| Load::Recipe.new(name) })
      @program = Build.core
      @results = Results.new("core", gpu: false)
    end

    def call
      Bench.say @results.machine
      Dir.mktmpdir("bench") do |folder|
        @recipes.each { |recipe| recipe.steps ? replay(recipe.build, folder) : send(recipe.name, folder) }
      end
      report = CoreReport.new(@results.records)
      Bench.say "\n#{report}\n\nRaw results: #{@results.path}"
      raise Error, "some measurements failed" unless report.ok?
    end

    private

    def replay(load, folder) = measure(load.facts, "replay", load.write(folder), Limit.bytes)

    def holes(_folder)
      FRAGMENTED_BLOCKS.each { |blocks| measure({ work: "holes", blocks: }, "holes", blocks, TIMED_PAIRS) }
    end

    def live(folder)
      LIVE_BLOCKS.each do |blocks|
        facts = { work: "live", blocks:, instructions: instructions(blocks, folder) }
        measure(facts, "live", blocks, TIMED_PAIRS)
      end
    end

    def threads(folder)
      path = Load.per_thread.write(folder)
      THREADS.each { |threads| measure({ work: "threads", threads: }, "threads", path, threads) }
    end

    # The difference between two runs leaves out start-up and the building of the live blocks.
    def instructions(blocks, folder)
      short, long = [COUNTED_PAIRS, 2 * COUNTED_PAIRS].map do |pairs|
        child = Child.new("valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=#{folder}/counts",
                          @program, "live", blocks.to_s, pairs.to_s, seconds: VALGRIND_SECONDS)
        Bench.say "no instruction count: #{child.failure}" if child.failure
        child.errors[/I\s+refs:\s+([\d,]+)/, 1].delete(",").to_i unless child.failure
      end
      (long - short).fdiv(COUNTED_PAIRS) if short && long
    end

    def measure(facts, *arguments)
      child = Child.new(@program, *arguments.map(&:to_s))
      Bench.say "#{facts[:work]}: #{child.failure || child.output}"
      outcome = child.failure ? { failure: child.failure } : JSON.parse(child.output, symbolize_names: true)
      @results << facts.merge(outcome)
    end
  end
end
