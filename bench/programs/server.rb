# frozen_string_literal: true

# Threads answer requests with a small network, on batches of 1 to 256 rows. A request's latency runs
# from when it was due, so it includes the time that another thread's collection kept it waiting.
require "cumo/narray"

WIDTH = 1024
REQUESTS = 250
PAUSE_SECONDS = 0.004
LATENCIES = [] # rubocop:disable Style/MutableConstant -- the benchmark reads it afterwards
LAYERS = Array.new(4) { (Cumo::SFloat.new(WIDTH, WIDTH).rand - 0.5) / 16 }.freeze
INPUTS = Cumo::SFloat.new(256, WIDTH).rand

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

def respond(rows)
  output = LAYERS.reduce(INPUTS[0...rows, true]) do |input, weights|
    hidden = input.dot(weights) + 0.1
    (hidden / (1.0 + Cumo::NMath.exp(-hidden))) + input
  end
  output.mean.extract_cpu
end

threads = Array.new(Integer(ENV.fetch("THREADS"))) do |seed|
  Thread.new do
    # Cumo 0.5.9's cuBLAS needs this on every thread, the main one first.
    Cumo::CUDA::Runtime.cudaSetDevice(0)
    respond(256)
    random = Random.new(seed)
    Array.new(REQUESTS) do
      due = now + PAUSE_SECONDS
      sleep PAUSE_SECONDS
      respond(random.rand(1..256)).tap { LATENCIES << (now - due) }
    end.sum
  end
end

puts "result : #{threads.map(&:value).join(" ")}"
