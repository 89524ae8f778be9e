# frozen_string_literal: true

require "digest"
require_relative "bench"

module Bench
  # A Cumo program, its settings, and which part of its output is the answer.
  # Cumo seeds its generator with a constant, so every run of a program draws the same numbers.
  Program = Struct.new(:name, :group, :path, :settings, :answer, :live_strings) do
    def self.all(folder) = cumos(folder) + own

    def self.cumos(folder)
      transformer = ["transformer_bench.rb", { ITER: 20 }, /^checksum : (.+)/]
      { "bench" => ["bench.rb", { ITER: 1 }, /^\s*(?:count_true\s*:|pi ~=) (.+)/],
        "kmeans" => ["kmeans_bench.rb", { ITERS: 60 }, /^\s*iter\s+\d+\s+inertia (\S+)/],
        "cg" => ["cg_bench.rb", { REPEAT: 5 }, /^\s*(?:iterations|rel\. residual|rel\. error)\s*: (\S+)/],
        "ising" => ["ising_bench.rb", { TEMPS: 2.269 }, /^ +(\d+\.\d{3} +\S+ +\S+) +\S+ +\S+$/],
        "particle" => ["particle_bench.rb", { REPEAT: 3 }, /^\s*(?:centroid|mean speed)\s*: (.+)/],
        "transformer" => transformer,
        "large-heap" => [*transformer, 2_000_000] }.map do |name, (file, settings, answer, strings)|
        new(name, strings ? "heap" : "six", folder && File.expand_path(file, folder), settings, answer, strings || 0)
      end
    end

    # The rounds keep stock Cumo to a second or two.
    def self.own
      { "4KiB" => ["expressions.rb", { BYTES: 4 * KIB, ROUNDS: 5000 }],
        "4MiB" => ["expressions.rb", { BYTES: 4 * MIB, ROUNDS: 600 }],
        "64MiB" => ["expressions.rb", { BYTES: 64 * MIB, ROUNDS: 120 }],
        "scalar-reads" => ["host_reads.rb", { READ: "scalar" }],
        "count-reads" => ["host_reads.rb", { READ: "count" }],
        "array-reads" => ["host_reads.rb", { READ: "array" }] }.map do |name, (file, settings)|
        new(name, "own", File.join(ROOT, "bench/programs", file), settings, /^result : (.+)/, 0)
      end
    end

    def missing
      return "give the folder of Cumo's benchmarks: rake bench:cumo[FOLDER]" unless path

      "#{path} does not exist" unless File.file?(path)
    end

    # The programs read names as common as N and T, which the caller's shell must not set for them.
    def env
      read = File.binread(path).scan(/ENV\[['"](\w+)['"]\]/).flatten.to_h { |name| [name, nil] }
      read.merge({ GPU: 1, DETAIL: 0, **settings }.to_h { |name, value| [name.to_s, value.to_s] })
    end

    def host_arguments(folder)
      [path, folder, live_strings.to_s, *("keep-last-block" if File.basename(path) == "transformer_bench.rb")]
    end

    # The numbers that the program printed as its answer, and a digest of each picture that it wrote.
    def result(output, folder)
      pictures = Dir.glob("*.pgm", base: folder).to_h do |file|
        [file.to_sym, Digest::SHA256.file(File.join(folder, file)).hexdigest]
      end
      { numbers: output.scan(answer).flatten.flat_map(&:split), files: pictures }
    end
  end
end
