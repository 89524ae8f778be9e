# frozen_string_literal: true

require "minitest"

# Scenarios about streams that run alike on the fake driver and on a card, in device memory.
module Ordering
  include Minitest::Assertions

  SCENARIOS = %i[
    a_declared_use_keeps_a_block_from_reuse
    without_a_declared_use_the_reader_sees_the_next_holders_data
    wait_orders_a_stream_after_the_record
    wait_orders_the_host_after_the_record
    a_record_on_another_stream_keeps_a_block_from_reuse
    short_lived_streams_hand_their_memory_on
    a_block_outlives_its_stream
    a_pool_at_its_limit_takes_idle_blocks_from_another_stream
    a_retry_leaves_no_error_for_the_next_kernel
  ].freeze

  SIZE = 64 * KIB
  # Where a scenario shows a race, the slow kernel must outlast a few calls on a busy machine.
  RACE_SECONDS = 0.4

  def play(scenario)
    # Collecting an earlier test's pool waits for the card, which would hide a race.
    GC.start
    driver.load_kernels
    @pool = CumoPool::Pool.new(kind: :device, limit: 512 * MIB)
    @streams = CumoPool::StreamPool.new(2)
    send(scenario, *@streams)
    check_invariants
    @streams.close
    @pool.close
  end

  private

  def filled(letter, stream, size: SIZE, pool: @pool) = pool.allocate(size, stream:).write(letter * size)

  def filling(letter, stream) = @pool.allocate(SIZE, stream:).tap { driver.fill(_1.address, SIZE, letter.ord, stream:) }

  def assert_holds(letter, *buffers)
    assert_equal buffers.map(&:size), (buffers.map { _1.read.count(letter) }), "bytes that are #{letter.inspect}"
  end

  # Reads slowly on `reader` while `home` frees, allocates and fills. Returns what was read.
  def read_while_recycling(home, reader, seconds:)
    input = filled("o", home)
    output = filled("-", reader)
    driver.slow_copy(output.address, input.address, SIZE, stream: reader, seconds:)
    yield input
    input.free
    successor = filling("n", home)
    assert_holds "n", successor
    output.read.squeeze.tap { [successor, output].each(&:free) }
  end

  def a_declared_use_keeps_a_block_from_reuse(home, reader)
    assert_equal "o", read_while_recycling(home, reader, seconds: RACE_SECONDS) { _1.use_on(reader) }
  end

  def without_a_declared_use_the_reader_sees_the_next_holders_data(home, reader)
    assert_equal "n", read_while_recycling(home, reader, seconds: RACE_SECONDS, &:itself)
  end

  def a_record_on_another_stream_keeps_a_block_from_reuse(home, reader)
    assert_equal "o", read_while_recycling(home, reader, seconds: 0.05) { _1.record(reader) }
  end

  # Yields a buffer that `producer` is still turning from "-" into "p".
  def while_producing(home, producer)
    input = filled("p", producer)
    buffer = filled("-", home)
    driver.slow_copy(buffer.address, input.address, SIZE, stream: producer)
    yield buffer.record(producer)
    [input, buffer].each(&:free)
  end

  def wait_orders_a_stream_after_the_record(consumer, producer)
    output = filled("-", consumer)
    while_producing(consumer, producer) do |buffer|
      driver.slow_copy(output.address, buffer.wait(consumer).address, SIZE, stream: consumer, seconds: 0)
      assert_holds "p", output
    end
    output.free
  end

  def wait_orders_the_host_after_the_record(home, producer)
    while_producing(home, producer) { assert_equal "p", driver.read(_1.wait.address, SIZE, stream: home).squeeze }
  end

  def short_lived_streams_hand_their_memory_on(*)
    50.times do
      stream = CumoPool::Stream.new
      @pool.allocate(64 * MIB, stream:).free
      stream.close
    end
    assert_equal [2, 64 * MIB], @pool.stats.values_at(:driver_allocations, :peak_reserved_bytes)
    50.times do
      stream = driver.create_stream
      @pool.allocate(64 * MIB, stream:).free
      driver.destroy_stream(stream)
    end
    # Nothing says when a foreign stream dies, and a card may not have passed the mark when the next one asks.
    assert_operator @pool.stats[:peak_reserved_bytes], :<=, (driver.fake? ? 1 : 6) * 64 * MIB
  end

  def a_block_outlives_its_stream(*)
    stream = driver.create_stream
    input, output = %w[o -].map { filled(_1, stream) }
    driver.slow_copy(output.address, input.address, SIZE, stream:)
    driver.destroy_stream(stream)
    input.free
    heir = driver.create_stream
    assert_equal stream, heir if driver.fake?
    successor = filling("n", heir)
    driver.destroy_stream(heir)
    assert_equal "o", output.resize(64 * MIB).read(0, SIZE).squeeze
    assert_holds "n", successor
    [successor, output].each(&:free)
  end

  def a_pool_at_its_limit_takes_idle_blocks_from_another_stream(stream, *)
    pool = CumoPool::Pool.new(kind: :device, limit: 2 * MIB)
    # Blocks of this size share one segment, which `output` keeps from going back to the driver.
    size = MIB - KIB
    input, output = %w[o -].map { filled(_1, nil, size:, pool:) }
    driver.slow_copy(output.address, address = input.address, SIZE)
    input.free
    taken = filled("n", stream, size:, pool:)
    assert_equal [address, 1, "o"], [taken.address, pool.stats[:driver_allocations], output.read(0, SIZE).squeeze]
    [taken, output].each(&:free)
    pool.close
  end

  # On a card the limit says no, since the driver's own refusal would take filling it.
  def a_retry_leaves_no_error_for_the_next_kernel(*)
    @pool.allocate(300 * MIB).free
    driver.inject(:cuMemAlloc_v2, error: :out_of_memory) if driver.fake?
    buffer = @pool.allocate(400 * MIB)
    assert_equal 1, driver.faults_fired if driver.fake?
    driver.fill(buffer.address, SIZE, "k".ord)
    assert_equal [0, "k"], [driver.status(:cuCtxSynchronize), buffer.read(0, SIZE).squeeze]
    buffer.free
  end
end
