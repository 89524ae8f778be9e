# frozen_string_literal: true

require_relative "child"

module Bench
  # Finds the libraries that the peers come from. Each answer is a folder, or nil.
  module Toolkit
    # Finds a package without importing it, which takes PyTorch several seconds.
    FIND_PACKAGE = "import importlib.util, sys; " \
                   "print(importlib.util.find_spec(sys.argv[1]).submodule_search_locations[0])"

    module_function

    def python = Bench.option("PYTHON") || "python3"

    def cupy = defined?(@cupy) ? @cupy : @cupy = package("cupy")

    def torch = folder("BENCH_TORCH") { package("torch") }

    def rmm = folder("BENCH_RMM") { package("librmm") }

    # RMM's wheel keeps its logger in a package beside it.
    def rmm_logger = rmm && File.expand_path("../rapids_logger", rmm)

    def cuda
      nvcc = ENV.fetch("PATH", "").split(":").map { |bin| File.join(bin, "nvcc") }.find { |path| File.file?(path) }
      homes = [Bench.option("CUDA_HOME"), Bench.option("CUDA_PATH"), nvcc && File.expand_path("../..", nvcc),
               "/usr/local/cuda"]
      homes.compact.flat_map { |home| [home, *Dir["#{home}/targets/*"]] }
           .find { |home| File.file?("#{home}/include/cuda_runtime_api.h") }
    end

    def library_folders(*homes) = homes.compact.flat_map { |home| Dir["#{home}/{lib,lib64}"] }

    def folder(name)
      @folders ||= {}
      @folders.fetch(name) { @folders[name] = Bench.option(name)&.then { |path| File.expand_path(path) } || yield }
    end

    def package(name)
      search = Child.new(python, "-c", FIND_PACKAGE, name)
      search.output.strip unless search.failure
    end
  end
end
