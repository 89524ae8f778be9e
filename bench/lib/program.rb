# frozen_string_literal: true

require "digest"
require_relative "bench"

module Bench
  # A Cumo program, its settings, and which part of its output is the answer.
  # Cumo seeds its generator with a constant, so every run of a program draws the same numbers.
  Program = Struct.new(:name, :group, :path, :settings, :answer, :live_strings) do
    def self.all(folder) = cumos(folder) + own + transfers

    # The settings give stock Cumo half a second or more. Shorter runs do not repeat.
    def self.cumos(folder)
      transformer = ->(rounds) { ["transformer_bench.rb", { ITER: rounds }, /^checksum : (.+)/] }
      { "bench" => ["bench.rb", { ITER: 4, PGM: 0 }, /^\s*(?:count_true\s*:|pi ~=) (.+)/],
        "kmeans" => ["kmeans_bench.rb", { ITERS: 200 }, /^\s*iter\s+\d+\s+inertia (\S+)/],
        "cg" => ["cg_bench.rb", { REPEAT: 15 }, /^\s*(?:iterations|rel\. residual|rel\. error)\s*: (\S+)/],
        "ising" => ["ising_bench.rb", {}, /^ +(\d+\.\d{3} +\S+ +\S+) +\S+ +\S+$/],
        "particle" => ["particle_bench.rb", { REPEAT: 12 }, /^\s*(?:centroid|mean speed)\s*: (.+)/],
        "transformer" => transformer[60],
        "medium-heap" => [*transformer[20], 400_000],
        "large-heap" => [*transformer[20], 2_000_000] }.map do |name, (file, settings, answer, strings)|
        new(name, strings ? "heap" : "six", folder && File.expand_path(file, folder), settings, answer, strings || 0)
      end
    end

    def self.own
      { "4KiB" => ["expressions.rb", { BYTES: 4 * KIB, ROUNDS: 12_000 }],
        "4MiB" => ["expressions.rb", { BYTES: 4 * MIB, ROUNDS: 2500 }],
        "64MiB" => ["expressions.rb", { BYTES: 64 * MIB, ROUNDS: 200 }],
        "accumulate" => ["accumulate.rb", {}],
        "scalar-reads" => ["host_reads.rb", { READ: "scalar" }],
        "count-reads" => ["host_reads.rb", { READ: "count" }],
        "array-reads" => ["host_reads.rb", { READ: "array" }],
        "training" => ["training.rb", {}],
        "training-heap" => ["training.rb", {}, 400_000],
        "products" => ["products.rb", {}],
        "server" => ["server.rb", { THREADS: 4 }, 1_000_000],
        "decoding" => ["decoding.rb", { THREADS: 4 }] }.map { |name, details| ours(name, "own", *details) }
    end

    def self.transfers
      sizes = { "64KiB" => [64 * KIB, 2500], "800KB" => [800_000, 1000], "16MiB" => [16 * MIB, 60] }
      %w[in out].product(sizes.to_a).map do |way, (size, (bytes, steps))|
        ours("#{way}-#{size}", "transfers", "transfers.rb", { WAY: way, BYTES: bytes, STEPS: steps })
      end
    end

    def self.ours(name, group, file, settings, strings = 0)
      new(name, group, File.join(ROOT, "bench/programs", file), settings, /^result : (.+)/, strings)
    end

    # The methods that the `scope` configuration wraps, as a user would.
    def scoped_methods
      { "kmeans_bench.rb" => %w[assign labels_from update_gather inertia], "ising_bench.rb" => %w[half_step energy],
        "particle_bench.rb" => %w[step], "transformer_bench.rb" => %w[block layernorm softmax_rows gelu],
        "accumulate.rb" => %w[accumulate], "training.rb" => %w[step layer], "server.rb" => %w[respond],
        "decoding.rb" => %w[layer] }.fetch(File.basename(path), [])
    end

    # Where the same program is written for CuPy, if it is.
    def in_cupy = "#{path.delete_suffix(".rb")}.py"

    def missing
      return "give the folder of Cumo's benchmarks: rake bench:cumo[FOLDER]" unless path

      "#{path} does not exist" unless File.file?(path)
    end

    # The programs read names as common as N and T, which the caller's shell must not set for them.
    def env
      read = File.binread(path).scan(/ENV\[['"](\w+)['"]\]/).flatten.to_h { |name| [name, nil] }
      read.merge({ GPU: 1, DETAIL: 0, **settings }.to_h { |name, value| [name.to_s, value.to_s] })
    end

    def host_arguments(folder, scoped:)
      [path, folder, live_strings.to_s, (scoped ? scoped_methods : []).join(","),
       *("keep-last-block" if File.basename(path) == "transformer_bench.rb")]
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
