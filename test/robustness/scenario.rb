# frozen_string_literal: true

require_relative "c_table"
require_relative "program"

module Robustness
  # Scenes that touch each feature while any driver call may fail. Each step may raise a clear error,
  # and the scene goes on without its result. #verify then runs on a healed driver.
  class Scenario
    include TestSupport::Helpers

    SCENES = %i[default_pool cumo pools streams building_blocks c_api running_out].freeze
    LIMIT = 64 * MIB
    CLEAR = /\(error=\d+\)|out of memory to allocate|own pool is out of memory/

    # `lasting` counts the allocations that Cumo keeps for itself.
    def initialize(lasting: 0)
      @lasting = lasting
      @contents = {}.compare_by_identity
      @closables = []
      @byte = 0
      @after_healing = nil
      CumoPool.limit = LIMIT
    end

    def default_pool
      first, = [3, 400, 9000].map { make(CumoPool, _1) }
      drop(first)
      step { memory_pool.disable }
      drop(make(CumoPool, 100))
      make(CumoPool, 100)
      step { memory_pool.enable }
      resize(make(CumoPool, 600), 9 * MIB)
      step { [CumoPool.stats, CumoPool.limit, CumoPool.summary, CumoPool.snapshot] }
      step { memory_pool.free_all_blocks }
    end

    def cumo
      return unless load_cumo

      first, = Array.new(2) { make_array(700) }
      drop(first)
      step { memory_pool.disable }
      drop(make_array(100))
      step { memory_pool.enable }
      step { Cumo::CUDA::Runtime.cudaSetDevice(1) }
      step { CumoPool.trace(File::NULL) { CumoPool.profile { make_array(5000) } } }
      step { memory_pool.free_all_blocks }
    end

    def pools
      buffers = { device: 1, pinned: 0 }.filter_map do |kind, device|
        make(closable { CumoPool::Pool.new(kind:, device:, initial_size: MIB) }, 2000)
      end
      change(buffers.first, @contents[buffers.last]) { _1.copy_from(buffers.last) } if buffers.size == 2
      change(buffers.last, "\0" * 2000, &:zero)
      resize(buffers.first, 3 * MIB)
    end

    # The copy is queued on a stream that nothing waits for, and its input is freed and asked for again.
    def streams
      pool = closable { CumoPool::Pool.new(kind: :device, limit: 2 * MIB) }
      own = closable { CumoPool::Stream.new }
      other = driver.create_stream
      input, output = Array.new(2) { make(pool, 3000, stream: own) }
      if output && @contents[input] && @contents[output] && step { input.record(own).wait(other).use_on(other) }
        driver.slow_copy(output.address, input.address, 3000, stream: other)
        @contents[output] = @contents[input]
      end
      drop(input)
      [own, nil].each { make(pool, 3000, stream: _1) }
      step { own&.close }
      driver.destroy_stream(other)
    end

    def building_blocks
      pool = closable { CumoPool::Pool.new(kind: :managed, limit: 2 * MIB) }
      allocator = pool && step { Robustness.composite(pool) } or return
      [100, 9000, 3 * MIB].each { drop(make(allocator, _1)) }
      step { CumoPool.with_allocator(allocator) { make(CumoPool, 100) } }
      step { allocator.free_all_blocks }
    end

    def c_api
      table = CTable.new
      pool = step { table.start(CTable::DEVICE, MIB, 8 * MIB, 2) } or return
      block = step { table.call(:calloc, pool, 10, 100) }
      block = (step { table.call(:realloc, pool, block, 2 * MIB) } || block) if block
      @after_healing = lambda do
        expect "the contents of a C block", driver.read(block, 1000), "\0" * 1000 if block
        table.call(:free, pool, block.to_i)
        table.call(:finalize, pool)
      end
    end

    def running_out
      kept = make(CumoPool, 20 * MIB)
      drop(make(CumoPool, 30 * MIB))
      CumoPool.on_out_of_memory { drop(kept) }
      make(CumoPool, 40 * MIB)
      make(CumoPool, 40 * MIB)
    end

    def verify
      driver.finish
      @contents.each { |memory, bytes| expect("the contents of #{memory.inspect}", head(memory), bytes) if bytes }
      check_invariants
      @after_healing&.call
      @contents.each_key(&:free)
      @closables.reverse_each(&:close)
      verify_nothing_leaked
    end

    private

    def step
      yield
    rescue Cumo::CUDA::RuntimeError, Cumo::CUDA::OutOfMemoryError => e
      raise unless e.message.match?(CLEAR)
    end

    def expect(what, actual, expected)
      raise "#{what}: #{actual.inspect[0, 80]}, not #{expected.inspect[0, 80]}" unless actual == expected
    end

    def load_cumo
      require "cumo"
    rescue StandardError => e
      raise unless e.message.start_with?("cuInit gave")
    end

    def closable(&) = step(&)&.tap { @closables << _1 }
    def pattern(size) = (@byte += 1).chr * [size, 4 * KIB].min

    def head(memory)
      memory.is_a?(CumoPool::Buffer) ? memory.read(0, @contents[memory].size) : memory.to_binary[0, 4 * KIB]
    end

    def make(allocator, size, stream: nil)
      buffer = step { allocator&.allocate(size, stream:) } or return
      bytes = pattern(size)
      change(buffer, bytes) { _1.write(bytes) }
    end

    def make_array(size)
      array = step { cumo_array(size) } or return
      change(array, pattern(size)) { _1.fill_bytes(@byte).to_binary }
    end

    # After a failed change, the contents are anyone's guess.
    def change(memory, bytes)
      @contents[memory] = step { yield memory } && bytes if memory
      memory
    end

    # Whether or not it works, the contents stay.
    def resize(buffer, size) = step { buffer&.resize(size) }

    def drop(memory)
      @contents.delete(memory)
      step { memory&.free }
    end

    # A full limit's worth on each device shows that no failure has kept a share of it.
    def verify_nothing_leaked
      GC.start
      [1, 0].each do |device|
        driver.use_device(device)
        memory_pool.free_all_blocks
        CumoPool::Pool.new(kind: :device, initial_size: LIMIT).close
      end
      expect "left in the driver", driver.live.except(:contexts), { allocations: @lasting, streams: 0, events: 0 }
      expect "complaints", driver.complaints, []
    end
  end
end
