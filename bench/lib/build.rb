# frozen_string_literal: true

require "fileutils"
require_relative "toolkit"

module Bench
  # Builds the native parts into BENCH_BUILD. Each method returns a path or raises Bench::Error.
  # No library path is linked in, so the folder can be copied to another machine.
  module Build
    SOURCES = File.join(ROOT, "bench/native")
    CRATE = File.join(ROOT, "bench/pool")
    CAP = File.join(SHARED, "gpu/managed_cap.c")
    # A first build of the Rust crate on a small, busy machine.
    SECONDS = 900

    module_function

    def folder = Bench.path_option("BENCH_BUILD", "tmp/bench/build")

    def harness = cxx("replay") { %w[-ldl] }

    def cumo = cxx("peer_cumo") { [] }

    def async = cxx("peer_async") { cuda_flags }

    def torch
      cxx("peer_torch") do
        home = Toolkit.torch or raise Error, "PyTorch was not found (set BENCH_TORCH to its package folder)"
        [*search_flags(home), "-lc10_cuda", "-lc10", *cuda_flags]
      end
    end

    def rmm
      cxx("peer_rmm") do
        home = Toolkit.rmm or raise Error, "RMM was not found (set BENCH_RMM to the librmm package folder)"
        ["-I#{home}/include/rapids", *search_flags(home), *search_flags(Toolkit.rmm_logger), "-lrmm", *cuda_flags]
      end
    end

    def gem = cargo("libbench_pool.so")

    def core = cargo("bench_core")

    # The meter, then the safety cap unless the caller loads it. Without the cap, nothing runs on a card.
    def preloads
      meter = cxx("meter") { %w[-ldl] }
      return [meter] if ENV.fetch("LD_PRELOAD", "").include?("managed_cap")

      unless File.file?(CAP) || File.file?(File.join(folder, "managed_cap.so"))
        raise Error, "#{CAP} is absent. It keeps stock Cumo from oversubscribing the card, which can hang it. " \
                     "Put its build, managed_cap.so, in BENCH_BUILD or LD_PRELOAD."
      end

      [meter, compile("managed_cap.so", [CAP]) { ["cc", "-O2", "-shared", "-fPIC", CAP, "-ldl", "-lpthread"] }]
    end

    def cuda_flags
      home = Toolkit.cuda or raise Error, "the CUDA toolkit was not found (set CUDA_HOME)"
      [*search_flags(home), "-lcudart"]
    end

    def search_flags(home) = ["-I#{home}/include", *Toolkit.library_folders(home).map { |path| "-L#{path}" }]

    def cxx(name)
      source = File.join(SOURCES, "#{name}.cpp")
      compile("#{name}.so", [source, *Dir["#{SOURCES}/*.h"]]) do
        [Bench.option("CXX") || "c++", "-std=c++17", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-pthread", source, *yield]
      end
    end

    def compile(name, sources)
      target = File.join(folder, name)
      return target if File.file?(target) && (Bench.prebuilt? || FileUtils.uptodate?(target, sources))

      FileUtils.mkdir_p(folder)
      run(name, *yield, "-o", target)
      target
    end

    def cargo(name)
      target = File.join(folder, name)
      if Bench.prebuilt?
        return File.file?(target) ? target : raise(Error, "#{target} is missing: run `rake bench:build` first")
      end

      output = File.join(ROOT, "target/bench")
      run(name, "cargo", "build", "--release", "--manifest-path", "#{CRATE}/Cargo.toml", "--target-dir", output)
      FileUtils.mkdir_p(folder)
      FileUtils.install(File.join(output, "release", name), target, mode: 0o755)
      target
    end

    def run(name, *command)
      failure = Child.new(*command, seconds: SECONDS).failure
      raise Error, "#{name} did not build: #{failure}" if failure
    end
  end
end
