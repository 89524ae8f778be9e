# frozen_string_literal: true

# The process that one Cumo program is timed in, with Cumo (and perhaps the gem) already required:
#
#   ruby program_host.rb PROGRAM FOLDER LIVE_STRINGS SCOPED_METHODS [keep-last-block]
#
# The program runs in FOLDER, which also gets measured.json. Nothing more is loaded until the clock
# has stopped, since every live object makes each collection dearer.
program, folder, live_strings, scoped_methods, keep_last_block = ARGV.slice!(0..)

LIVE_STRINGS = Array.new(Integer(live_strings)) { |index| "string #{index}" }.freeze

# Each of these methods frees its temporaries, but for what it returns or stores in an argument.
module Scoped; end
scoped_methods.split(",").each do |name|
  Scoped.module_eval(<<~RUBY, __FILE__, __LINE__ + 1)
    # def step(*arguments) = CumoPool.scope(keep: arguments) { super }
    def #{name}(*arguments) = CumoPool.scope(keep: arguments) { super }
  RUBY
end
extend Scoped # rubocop:disable Style/MixinUsage

# The transformer prints no result. This keeps the output of its very last layer, and no other array.
module LastBlock
  attr_reader :last_block

  def block(input, weights, mask)
    @blocks = (@blocks || 0) + 1
    output = super
    @last_block = output if @blocks == ITER * LAYERS
    output
  end
end
extend LastBlock if keep_last_block # rubocop:disable Style/MixinUsage

readings = lambda do
  Cumo::CUDA::Runtime.cudaDeviceSynchronize
  { seconds: Process.clock_gettime(Process::CLOCK_MONOTONIC), gc_seconds: GC.total_time / 1e9,
    minor_gcs: GC.stat(:minor_gc_count), major_gcs: GC.stat(:major_gc_count) }
end

# Cumo 0.5.9's cuBLAS works on other threads only if this comes before its first use.
Cumo::CUDA::Runtime.cudaSetDevice(0) if ENV["THREADS"]
Cumo::SFloat.new(64, 64).seq.then { |square| square.dot(square) }
Dir.chdir(folder)
before = readings.call
load program
measured = readings.call.to_h { |key, value| [key, value - before[key]] }

require_relative "loaded"
stats = CumoPool.stats if Bench::Loaded.gem?

require "fiddle"
require "json"
outside_the_gem = Fiddle::Function.new(Fiddle::Handle::DEFAULT["meter_peak_bytes"], [], Fiddle::TYPE_SIZE_T).call
measured[:peak_bytes] = outside_the_gem + (stats ? stats.fetch(:peak_reserved_bytes) : 0)

if defined?(LATENCIES) && LATENCIES.any?
  sorted = LATENCIES.sort
  measured.update(median_latency: sorted[sorted.size / 2], tail_latency: sorted[sorted.size * 99 / 100])
end

measured.update(requests: SERVED.size, failed_requests: SERVED.count(false)) if defined?(SERVED)

if keep_last_block
  # Magnitudes, so that nothing cancels; the second sum also notices values that change places.
  values = last_block.to_binary.unpack("f*")
  puts "checksum : #{values.sum(&:abs)} #{values.each_with_index.sum { |value, index| value.abs * index }}"
end
File.write("measured.json", JSON.generate(measured.merge(stats:, **Bench::Loaded.versions)))
