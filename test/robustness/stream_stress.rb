# frozen_string_literal: true

require "rbconfig"
require_relative "../support/helpers"

module Robustness
  # Threads queue kernels on plain device memory and free it without waiting. A block that is
  # reused too early changes what a slow copy reads. Runs on a card and on the fake.
  class StreamStress
    include TestSupport::Helpers

    THREADS = 6
    # Room for fewer segments than there are streams, so the others have to borrow holes.
    LIMIT = 16 * MIB
    LARGEST_BITS = 17
    UNCHECKED_RESULTS = 8
    DELAY_SECONDS = 0.0002

    # Each thread stops after `steps`, or after `seconds`.
    def self.command(steps:, seconds: 600)
      [RbConfig.ruby, "-I", File.expand_path("../../lib", __dir__), __FILE__, steps.to_s, seconds.to_s]
    end

    def initialize(steps, seconds)
      require "cumo_pool"
      @steps = steps
      @pool = CumoPool::Pool.new(kind: :device, limit: LIMIT)
      @mail = Queue.new
      driver.load_kernels
      @deadline = now + seconds
    end

    def run
      streams = Array.new(THREADS) { _1.odd? ? CumoPool::Stream.new : driver.create_stream }
      threads = streams.each_with_index.map { |stream, seed| Thread.new { work(stream, Random.new(seed)) } }
      checked = threads.sum(&:value)
      @mail.pop.first.free until @mail.empty?
      check_invariants
      @pool.free_all_blocks
      stats = @pool.stats
      raise "memory was left behind: #{stats}" unless stats[:reserved_bytes].zero?

      @pool.close
      puts "#{checked} results right, from #{stats[:allocations]} blocks in #{stats[:driver_allocations]} segments"
    end

    private

    def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

    def work(stream, random)
      results = []
      checked = 0
      @steps.times do
        break if now > @deadline

        results << step(stream, random)
        checked += check(*results.shift) if results.size > UNCHECKED_RESULTS
        @pool.free_all_blocks(stream) if random.rand(100).zero?
      end
      checked + results.sum { check(*_1) }
    end

    def step(stream, random)
      input, byte = produce(stream, random)
      input, byte = swap(input, byte, stream) if random.rand(3).zero?
      output = @pool.allocate(input.size, stream:)
      driver.slow_copy(output.address, input.address, input.size, stream:, seconds: DELAY_SECONDS)
      input.free
      [output, byte]
    end

    def produce(stream, random)
      input = @pool.allocate(1 + random.rand(1 << random.rand(6..LARGEST_BITS)), stream:)
      byte = random.rand(256)
      driver.fill(input.address, input.size, byte, stream:)
      [input, byte]
    end

    # Leaves this input to another thread, and takes one that another has left.
    def swap(input, byte, stream)
      @mail << [input.record(stream), byte]
      return produce(stream, Random.new(byte)) if @mail.size <= THREADS

      input, byte = @mail.pop
      [input.wait(stream).use_on(stream), byte]
    end

    def check(output, byte)
      wrong = output.read.delete_prefix(byte.chr.b * output.size)
      raise "#{output.inspect} should hold #{byte}, but holds #{wrong.bytes.uniq.first(8)}" unless wrong.empty?

      output.free
      1
    end
  end
end

Robustness::StreamStress.new(Integer(ARGV.fetch(0)), Float(ARGV.fetch(1))).run if $PROGRAM_NAME == __FILE__
