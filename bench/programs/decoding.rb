# frozen_string_literal: true

# Threads decode 64 tokens for batches of 8 to 32, with 264 MiB of weights. Each token replaces every layer's
# key and value caches by longer ones, so few sizes repeat. A token's latency runs from the token before it,
# and includes the other threads' turns. A request that runs out of memory fails, and the server goes on.
require "cumo/narray"

WIDTH = 1024
TOKENS = 64
REQUESTS = 2
LATENCIES = [] # rubocop:disable Style/MutableConstant -- the benchmark reads it afterwards
SERVED = [] # rubocop:disable Style/MutableConstant -- the same: true or false for each request

def matrix(rows, columns) = Cumo::SFloat.new(rows, columns).rand_norm(0, rows**-0.5)

LAYERS = Array.new(6) do
  { query: matrix(WIDTH, WIDTH), key: matrix(WIDTH, WIDTH), value: matrix(WIDTH, WIDTH),
    up: matrix(WIDTH, 4 * WIDTH), down: matrix(4 * WIDTH, WIDTH) }
end.freeze
PROMPTS = matrix(32, WIDTH)

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

def normalize(rows) = rows / Cumo::NMath.sqrt((rows * rows).mean(axis: 1, keepdims: true) + 1e-5)

# A cache is tokens x batch x WIDTH.
def append(cache, rows) = rows.reshape(1, *rows.shape).then { |entry| cache ? cache.concatenate(entry) : entry }

def attend(query, keys, values)
  scores = Cumo::NMath.exp((keys * query).sum(axis: 2, keepdims: true) * (WIDTH**-0.5))
  (values * (scores / scores.sum(axis: 0, keepdims: true))).sum(axis: 0)
end

def layer(input, weights, cache)
  %i[key value].each { |name| cache[name] = append(cache[name], input.dot(weights[name])) }
  mixed = normalize(input + attend(input.dot(weights[:query]), cache[:key], cache[:value]))
  normalize(mixed + Cumo::NMath.tanh(mixed.dot(weights[:up])).dot(weights[:down]))
end

# Yields each token as a number on the host.
def decode(batch, tokens)
  caches = LAYERS.map { {} }
  hidden = normalize(PROMPTS[0...batch, true])
  tokens.times do
    LAYERS.zip(caches) { |weights, cache| hidden = layer(hidden, weights, cache) }
    yield hidden.max.extract_cpu
  end
end

def serve(batch)
  answer = 0.0
  last = now
  decode(batch, TOKENS) do |token|
    answer += token
    LATENCIES << (now - last)
    last = now
    # As writing the token to a client would.
    Thread.pass
  end
  SERVED << true
  answer
rescue Cumo::CUDA::OutOfMemoryError
  SERVED << false
  0.0
end

ready = Queue.new
start = Queue.new
threads = Array.new(Integer(ENV.fetch("THREADS"))) do |seed|
  Thread.new do
    begin
      # Cumo 0.5.9's cuBLAS needs this on every thread, the main one first.
      Cumo::CUDA::Runtime.cudaSetDevice(0)
      decode(8, 2, &:itself)
    ensure
      ready << true
    end
    start.pop
    random = Random.new(seed)
    Array.new(REQUESTS) { serve(random.rand(8..32)) }.sum
  end
end
threads.size.times { ready.pop }
start.close

puts "result : #{threads.map(&:value).join(" ")}"
