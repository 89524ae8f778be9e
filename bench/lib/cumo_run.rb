# frozen_string_literal: true

require_relative "configuration"
require_relative "cumo_report"
require_relative "program"
require_relative "runner"

module Bench
  # rake bench:cumo. Runs each program under each configuration in turn, a process a run.
  class CumoRun
    DEFAULT_RUNS = 5

    def initialize(folder)
      @programs = Bench.choose("BENCH_PROGRAMS", Program.all(folder))
      @configurations = Configuration.chosen
      @runs = Bench.count_option("BENCH_RUNS", DEFAULT_RUNS)
      @runner = Runner.new
      @results = Results.new("cumo")
    end

    def call
      Bench.say @results.machine
      @programs.each { |program| program.missing ? skip(program) : measure(program) }
      report = CumoReport.new(@results.records)
      Bench.say "\n#{report}\n\nRaw results: #{@results.path}"
      raise Error, "some runs failed or gave different results" unless report.ok?
    end

    private

    def skip(program)
      Bench.say "#{program.name}: missing (#{program.missing})"
      @results << { work: program.name, group: program.group, missing: program.missing }
    end

    def measure(program) = alternate(program) { |record| @results << record }

    # The order rotates, so no configuration always follows the same one. One that fails is not tried again.
    def alternate(program, limit: nil, &on_record)
      working = @configurations.select { |configuration| configuration.runs?(program) }
      @runs.times do |run|
        records = working.rotate(run).map { |setup| record(program, setup, run, limit).tap(&on_record) }
        Bench.say "#{program.name} #{run + 1}: #{records.map { |record| progress(record) }.join(", ")}" if records.any?
        failed = records.select { |record| record[:failure] }.map { |record| record[:configuration] }
        working.reject! { |configuration| failed.include?(configuration.name) }
      end
    end

    def record(program, configuration, run, limit)
      record = @runner.record(program, configuration, limit:).merge(run:)
      Bench.say "#{configuration.name} wrote: #{record[:errors]}" if run.zero? && record[:errors] && !record[:failure]
      record
    end

    def progress(record)
      outcome = record[:failure] ? "FAILED: #{record[:failure]}" : "#{Table.fixed(record[:seconds], 3)} s"
      lost = record.fetch(:failed_requests, 0)
      "#{record[:configuration]} #{outcome}#{" (failed requests: #{lost})" if lost.positive?}"
    end
  end
end
