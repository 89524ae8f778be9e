# frozen_string_literal: true

require "etc"
require "fileutils"
require "json"
require_relative "child"

module Bench
  # The raw records of one benchmark run. The file is rewritten after each, so a run that is cut short
  # keeps all that it measured.
  class Results
    attr_reader :path, :records, :machine

    def self.folder = Bench.path_option("BENCH_OUT", "tmp/bench/results")

    # One set of records from several files. For each program or load the newest file wins whole,
    # so that only times from one alternating run are ever compared.
    def self.merge(paths, kind)
      files = paths.map { |path| parse(path) }.select { |file| file[:kind] == kind }.sort_by { |file| file[:started] }
      newest = files.each_with_object({}) do |file, found|
        file[:records].group_by { |record| record[:work] }.each { |work, records| found[work] = [file, records] }
      end
      [newest.values.flat_map(&:last), newest.values.map { |file, _| file[:machine] }.uniq]
    end

    def self.parse(path)
      file = JSON.parse(File.read(path), symbolize_names: true)
      file.is_a?(Hash) ? file : {}
    rescue JSON::ParserError, SystemCallError => e
      raise Error, "cannot read results from #{path}: #{e.message[0, 200]}"
    end

    def initialize(kind, gpu: true)
      started = Time.now.utc
      @path = File.join(self.class.folder, "#{kind}-#{started.strftime("%Y%m%d-%H%M%S")}-#{Process.pid}.json")
      @records = []
      @machine = [(card if gpu), processor, "Ruby #{RUBY_VERSION}"].compact.join("; ")
      @header = { kind:, started: started.to_f, machine:,
                  options: ENV.select { |name, _| name.start_with?("BENCH_", "CUMO_") } }
      FileUtils.mkdir_p(self.class.folder)
    end

    def <<(record) = concat([record])

    def concat(more)
      records.concat(more)
      File.write("#{path}.part", JSON.generate(@header.merge(records:)))
      File.rename("#{path}.part", path)
      self
    end

    private

    def card
      query = Child.new("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
      query.failure ? "unknown card" : query.output.lines.first.to_s.strip.sub(", ", ", driver ")
    end

    def processor = "#{File.read("/proc/cpuinfo")[/^model name\s*:\s*(.+)/, 1] || "CPU"}, #{Etc.nprocessors} cores"
  end
end
