# frozen_string_literal: true

require_relative "build"
require_relative "call"
require_relative "calls_report"
require_relative "configuration"
require_relative "limit"
require_relative "results"

module Bench
  # rake bench:calls. Times each call under each configuration in turn: all in one process, or each alone in its own.
  class CallsRun
    DEFAULT_RUNS = 5
    HOST = File.join(__dir__, "calls_host.rb")
    # With its warm-up, this makes a pass over all calls take about five seconds.
    MILLISECONDS_TOGETHER = 16
    # Starting CUDA takes several times as long, so a longer loop costs little.
    MILLISECONDS_ALONE = 100

    Shape = Struct.new(:name)

    def initialize
      @calls = choose_calls
      @alone = Bench.option("BENCH_ALONE") == "1"
      @milliseconds = Bench.count_option("BENCH_MILLISECONDS", @alone ? MILLISECONDS_ALONE : MILLISECONDS_TOGETHER)
      @runs = Bench.count_option("BENCH_RUNS", DEFAULT_RUNS)
      @configurations = Configuration.chosen(Configuration.built_in.select { %w[stock gem].include?(_1.name) })
      @preloads = Build.preloads
      @results = Results.new("calls")
    end

    def call
      Bench.say @results.machine
      (@alone ? @calls.each_slice(1) : [@calls]).each do |calls|
        @runs.times { |run| @configurations.rotate(run).each { |configuration| pass(calls, configuration, run) } }
      end
      report = CallsReport.new(@results.records)
      Bench.say "\n#{report}\n\nRaw results: #{@results.path}"
      raise Error, "some calls failed" unless report.ok?
    end

    private

    def choose_calls
      calls = Bench.choose("BENCH_CALLS", Calls.all)
      shapes = Bench.choose("BENCH_SHAPES", calls.map { |call| Shape.new(call.shape) }.uniq).map(&:name)
      calls.select { |call| shapes.include?(call.shape) }
    end

    # A crash costs the call that it happened in, and a new process takes the rest. A hang costs them all.
    def pass(calls, configuration, run)
      until calls.empty?
        outcomes = measure(calls, configuration)
        @results.concat(outcomes.zip(calls).map { |outcome, call| record(call, configuration, run).merge(outcome) })
        calls = calls.drop(outcomes.size)
      end
      Bench.say "run #{run + 1}: #{configuration.name}" unless @alone
    end

    def measure(calls, configuration)
      child = Child.ruby(*configuration.ruby_flags, HOST, @milliseconds.to_s, *calls.map(&:id),
                         env: Limit.apply(configuration.full_env, @preloads))
      outcomes = child.output.scan(/^\{.*\}$/).map { |line| JSON.parse(line, symbolize_names: true) }
      objection = configuration.objection(outcomes.first[:extension]) if outcomes.any?
      raise Error, "#{configuration.name}: #{objection}" if objection

      left = calls.size - outcomes.size
      lost = child.timed_out? || outcomes.empty? ? left : [left, 1].min
      outcomes.map { _1.except(:extension) } + ([{ failure: child.failure || "no answer" }] * lost)
    end

    def record(call, configuration, run)
      { work: "#{call.name} #{call.shape}#{", alone" if @alone}", group: call.group, bytes: call.bytes,
        configuration: configuration.name, run: }
    end
  end
end
