# frozen_string_literal: true

require_relative "calls_report"
require_relative "chart"
require_relative "core_report"
require_relative "cumo_report"
require_relative "peers_report"
require_relative "results"

module Bench
  # rake bench:chart. Turns raw results into tables.md, cumo.svg and peers.svg in BENCH_OUT.
  class Publication
    REPORTS = { "cumo" => CumoReport, "calls" => CallsReport, "peers" => PeersReport, "core" => CoreReport }.freeze
    TITLES = { "gem" => "cumo_pool", "tuned" => "stock Cumo, GC variables tuned", "cupy" => "CuPy" }.freeze

    # Each source is a results file or a folder of them.
    def initialize(sources)
      sources = [Results.folder] if sources.empty?
      paths = sources.flat_map { |source| File.directory?(source) ? Dir["#{source}/*.json"] : source }
      @parts = REPORTS.filter_map do |kind, report|
        records, machines = Results.merge(paths, kind)
        [kind, report.new(records), machines] if records.any?
      end
      raise Error, "no results in #{sources.join(", ")}" if @parts.empty?
    end

    def call
      tables = @parts.map do |kind, report, machines|
        "## rake bench:#{kind}\n\n#{machines.join("\n")}\n\n#{kind == "calls" ? report.in_full : report}\n"
      end
      Bench.say tables.join("\n")
      write("tables.md", tables.join("\n"))
      @parts.each do |kind, report|
        write("cumo.svg", speed_ups(report)) if kind == "cumo"
        write("peers.svg", warm_times(report)) if kind == "peers"
      end
    end

    private

    def write(name, content)
      return unless content

      FileUtils.mkdir_p(Results.folder)
      path = File.join(Results.folder, name)
      File.write(path, content)
      Bench.say "Wrote #{path}"
    end

    def gem_first(names) = names.partition { |name| name == "gem" }.flatten

    def speed_ups(report)
      series = gem_first(report.configurations - ["stock"])
      rows = report.programs.keys.flat_map do |program|
        mean = [report.mean_label, series.map { |name| report.mean_speed_up(name) }] if program == report.six.last
        [[program, series.map { |name| report.speed_up(program, name) }], mean].compact
      end
      chart = Chart.new("Speed-up over stock Cumo #{report.version} (higher is better)",
                        series.map { |name| TITLES.fetch(name, name) }, rows.to_h)
      chart.bars unless chart.empty?
    end

    def warm_times(report)
      series = gem_first(report.peers).select { |peer| report.loads.keys.any? { |load| report.warm(load, peer) } }
      rows = report.loads.keys.to_h { |load| [load, series.map { |peer| report.warm(load, peer) }] }
      chart = Chart.new("Warm nanoseconds per allocate + free pair (lower is better)",
                        series.map { |peer| report.title(peer) }, rows)
      chart.dots("") unless chart.empty?
    end
  end
end
