# frozen_string_literal: true

# The workload behind bin/demo. Each way of freeing runs in a process of its own.

require "json"
require "rbconfig"

# An application with some Ruby objects of its own, whose every step leaves a few temporary arrays.
class Churn
  # Ample for the workload, and small enough for a card that others use.
  LIMIT = 1 << 30
  LIVE_STRINGS = 200_000
  TEMPORARIES = 4
  BYTES = 1 << 20

  def initialize(scoped:)
    require "cumo_pool"
    @scoped = scoped
    @cumo = load_cumo
    CumoPool.limit = [CumoPool.limit, LIMIT].min
    @application = Array.new(LIVE_STRINGS, &:to_s)
    @input = @cumo ? Cumo::DFloat.new(BYTES / 8).seq : CumoPool.allocate(BYTES).tap { _1.write("input" * 100) }
  end

  def measure(steps)
    step # the first one pays for starting CUDA
    GC.start
    before = clocks
    result = Array.new(steps) { @scoped ? CumoPool.scope { step } : step }.sum
    spent = clocks.merge(before) { |_, now, earlier| now - earlier }
    { subject:, result:, peak_bytes: CumoPool.stats[:peak_reserved_bytes], **spent }
  end

  private

  def load_cumo
    return false unless CumoPool.backend == :cuda

    require "cumo"
    CumoPool.attached?
  rescue LoadError
    false
  end

  def subject
    return "Cumo #{Cumo::VERSION} arrays on the GPU" if @cumo

    CumoPool.backend == :cuda ? "buffers on the GPU (no usable Cumo)" : "buffers in host memory (no GPU in use)"
  end

  def clocks
    { seconds: Process.clock_gettime(Process::CLOCK_MONOTONIC), collections: GC.count,
      majors: GC.stat(:major_gc_count), gc_seconds: GC.total_time / 1e9 }
  end

  def step
    last = TEMPORARIES.times.reduce(@input) { |previous, _| @cumo ? previous + 1 : copy(previous) }
    @cumo ? last.sum.extract_cpu : last.read(0, 500).sum
  end

  def copy(buffer) = CumoPool.allocate(BYTES).tap { _1.copy_from(buffer, length: 500) }
end

# Each has the pool. They differ only in what frees the temporaries.
WAYS = {
  "Ruby's pacing" => %w[OFF plain], "the gem's pacing" => %w[ON plain], "a scope a step" => %w[ON scoped]
}.freeze

def measure(way, steps)
  pacing, mode = WAYS.fetch(way)
  command = [RbConfig.ruby, "-I", File.expand_path("../lib", __dir__), __FILE__, "--#{mode}", steps.to_s]
  output = IO.popen({ "CUMO_MEMORY_POOL_GC" => pacing }, command, &:read)
  abort "The run with #{way} failed." unless Process.last_status.success?
  JSON.parse(output, symbolize_names: true)
end

def row(label, cells) = puts(label.ljust(20) + cells.map { _1.to_s.rjust(18) }.join)

def table(runs)
  row "", WAYS.keys
  row("collections", runs.map { _1[:collections] })
  row("  of them major", runs.map { _1[:majors] })
  row("seconds in the GC", runs.map { format("%.3f", _1[:gc_seconds]) })
  row("seconds in all", runs.map { format("%.3f", _1[:seconds]) })
  row("peak MiB held", runs.map { _1[:peak_bytes].fdiv(1 << 20).ceil })
  row("result", runs.map { _1[:result].round })
end

def compare(steps)
  runs = WAYS.keys.map { measure(_1, steps) }
  puts "#{steps} steps, each leaving #{Churn::TEMPORARIES} temporaries of #{Churn::BYTES >> 20} MiB, " \
       "beside #{Churn::LIVE_STRINGS} live Strings,", "with #{runs.first[:subject]}", ""
  table(runs)
  abort "The results differ." unless runs.uniq { _1[:result] }.one?
  puts "", "Ruby's pacing is what Cumo has without the gem (CUMO_MEMORY_POOL_GC=off here).",
       "The gem's pacing needs no change to a program. A scope is `CumoPool.scope { step }`."
end

mode = ARGV.delete("--plain") || ARGV.delete("--scoped")
steps = Integer(ARGV.fetch(0, "2000"), 10, exception: false)
abort "Usage: bin/demo [STEPS], where STEPS is a positive whole number" unless steps&.positive? && ARGV.size <= 1
mode ? puts(JSON.generate(Churn.new(scoped: mode == "--scoped").measure(steps))) : compare(steps)
