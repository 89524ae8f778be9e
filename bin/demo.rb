# frozen_string_literal: true

# The workload behind bin/demo. Each setting runs in a process of its own.

require "json"
require "rbconfig"

# Array churn: many short-lived temporaries beside a little live data.
class Churn
  # Ample for the workload, and small enough for a card that others use.
  LIMIT = 1 << 30
  ELEMENTS = 1 << 18
  BUFFER_BYTES = [64 << 10, 256 << 10, 1 << 20].freeze

  def initialize
    require "cumo_pool"
    @cumo = load_cumo
    CumoPool.limit = [CumoPool.limit, LIMIT].min
  end

  def measure(steps)
    run(1) # the first step pays for starting CUDA
    collections = GC.count
    started = Process.clock_gettime(Process::CLOCK_MONOTONIC)
    result = run(steps)
    seconds = Process.clock_gettime(Process::CLOCK_MONOTONIC) - started
    { subject:, seconds:, result:, collections: GC.count - collections, stats: CumoPool.stats }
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

  def run(steps) = @cumo ? with_arrays(steps) : with_buffers(steps)

  def with_arrays(steps)
    x = Cumo::DFloat.new(ELEMENTS).seq
    steps.times { x = (x * 0.5) + 1 }
    x.sum.extract_cpu
  end

  # Each step copies the last one's data on, as an array expression would.
  def with_buffers(steps)
    data = Random.new(1).bytes(BUFFER_BYTES.min)
    last = CumoPool.allocate(data.bytesize).tap { _1.write(data) }
    steps.times do |step|
      buffer = CumoPool.allocate(BUFFER_BYTES[step % BUFFER_BYTES.size])
      buffer.copy_from(last, length: data.bytesize)
      last.free
      last = buffer
    end
    last.read(0, data.bytesize).sum
  end
end

def measure(switch, steps)
  output = IO.popen({ "CUMO_MEMORY_POOL" => switch },
                    [RbConfig.ruby, "-I", File.expand_path("../lib", __dir__), __FILE__, "--child", steps.to_s], &:read)
  abort "The run with the pool #{switch.downcase} failed." unless Process.last_status.success?
  JSON.parse(output, symbolize_names: true)
end

def row(label, cells) = puts(label.ljust(20) + cells.map { _1.to_s.rjust(14) }.join)

def compare(steps)
  on, off = runs = %w[ON OFF].map { measure(_1, steps) }
  puts "#{steps} steps of array churn, with #{on[:subject]}", ""
  row "", ["pool on", "pool off"]
  row("seconds", runs.map { format("%.3f", _1[:seconds]) })
  row("Ruby GC runs", runs.map { _1[:collections] })
  row("result", runs.map { _1[:result].round })
  abort "The results differ." unless on[:result] == off[:result]
  puts "", format("The pool ran at %<ratio>.1f times the speed, serving %<allocations>d allocations " \
                  "from %<driver_allocations>d segments.", ratio: off[:seconds] / on[:seconds], **on[:stats])
end

child = ARGV.delete("--child")
steps = Integer(ARGV.fetch(0, "5000"), 10, exception: false)
abort "Usage: bin/demo [STEPS], where STEPS is a positive whole number" unless steps&.positive? && ARGV.size <= 1
child ? puts(JSON.generate(Churn.new.measure(steps))) : compare(steps)
