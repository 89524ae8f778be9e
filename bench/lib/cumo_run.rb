# frozen_string_literal: true

require "tmpdir"
require_relative "build"
require_relative "configuration"
require_relative "cumo_report"
require_relative "limit"
require_relative "program"
require_relative "results"

module Bench
  # rake bench:cumo. Runs each program under each configuration in turn, a process a run.
  class CumoRun
    DEFAULT_RUNS = 5
    HOST = File.join(__dir__, "program_host.rb")

    def initialize(folder)
      @programs = Bench.choose("BENCH_PROGRAMS", Program.all(folder))
      @configurations = Configuration.chosen
      @runs = Bench.count_option("BENCH_RUNS", DEFAULT_RUNS)
      preloads = Build.preloads
      @envs = @configurations.to_h { |setup| [setup.name, Limit.apply(setup.full_env, preloads)] }
      @results = Results.new("cumo")
    end

    def call
      Bench.say @results.machine
      @programs.each { |program| program.missing ? skip(program) : alternate(program) }
      report = CumoReport.new(@results.records)
      Bench.say "\n#{report}\n\nRaw results: #{@results.path}"
      raise Error, "some runs failed or gave different results" unless report.ok?
    end

    private

    def skip(program)
      Bench.say "#{program.name}: missing (#{program.missing})"
      @results << { work: program.name, group: program.group, missing: program.missing }
    end

    # The order rotates, so no configuration always follows the same one. One that fails is not tried again.
    def alternate(program)
      working = @configurations.reject { |setup| setup.scoped? && program.scoped_methods.empty? }
      @runs.times do |run|
        records = working.rotate(run).map { |configuration| record(program, configuration, run) }
        Bench.say "#{program.name} #{run + 1}: #{records.map { |record| progress(record) }.join(", ")}" if records.any?
        failed = records.select { |record| record[:failure] }.map { |record| record[:configuration] }
        working.reject! { |configuration| failed.include?(configuration.name) }
      end
    end

    def record(program, configuration, run)
      outcome = Dir.mktmpdir("bench") { |folder| measure(program, configuration, folder) }
      record = { work: program.name, group: program.group, configuration: configuration.name, run:, **outcome }
      Bench.say "#{configuration.name} wrote: #{record[:errors]}" if run.zero? && record[:errors] && !record[:failure]
      @results << record
      record
    end

    def measure(program, configuration, folder)
      arguments = program.host_arguments(folder, scoped: configuration.scoped?)
      child = Child.ruby(*configuration.ruby_flags, HOST, *arguments,
                         env: program.env.merge(@envs.fetch(configuration.name)))
      errors = child.errors.empty? ? {} : { errors: child.errors[0, 2 * KIB] }
      return { failure: child.failure, **errors } if child.failure

      measured = Results.parse(File.join(folder, "measured.json")).merge(result: program.result(child.output, folder))
      failure = objection(measured, configuration)
      (failure ? { failure: } : measured).merge(errors)
    rescue Error => e
      { failure: e.message }
    end

    def objection(measured, configuration)
      numbers = measured[:result][:numbers]
      if configuration.pooled == measured[:stats].nil?
        configuration.pooled ? "the gem did not attach to Cumo" : "not stock: the gem is loaded (by RUBYOPT?)"
      elsif numbers.empty? || !numbers.all? { |number| Float(number, exception: false)&.finite? }
        "the program's answer is not finite numbers: #{numbers.first(5)}"
      end
    end

    def progress(record)
      outcome = record[:failure] ? "FAILED: #{record[:failure]}" : "#{Table.fixed(record[:seconds], 3)} s"
      "#{record[:configuration]} #{outcome}"
    end
  end
end
