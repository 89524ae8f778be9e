# frozen_string_literal: true

require "minitest"

# What every allocator must do, over every kind of memory. It runs alike on the fake driver and on a
# card: kernels write, and the host reads back.
module Conformance
  include Minitest::Assertions

  KINDS = %i[managed device pinned host].freeze
  # Every allocator below serves sizes up to this, and changes its ways at SMALL.
  LARGEST = 64 * KIB
  SMALL = 4 * KIB
  # Long enough for a missing wait to show on a card. No passing run depends on it.
  DELAY = 0.005

  Allocator = CumoPool::Allocator
  RECIPES = {
    direct: -> { direct },
    pool: -> { pool },
    fixed: -> { Allocator.fixed(pool, min: 1, max: LARGEST, keep: 4) },
    tree: -> { Allocator.tree(direct, max_bytes: 4 * LARGEST, threshold: 0.5) },
    bucketizer: lambda do
      base = pool
      Allocator.bucketizer(min: 1, max: LARGEST, step: SMALL) { |min, max| Allocator.fixed(base, min:, max:, keep: 2) }
    end,
    segregator: -> { Allocator.segregator(SMALL, small: direct, large: pool) },
    fallback: -> { Allocator.fallback(pool(limit: 4 * SMALL), direct) },
    stats: -> { Allocator.stats(Allocator.tree(pool, max_bytes: MIB, threshold: 0), name: "all") }
  }.freeze

  RULES = %i[
    keeps_blocks_apart refuses_absurd_sizes knows_its_own zeroes_recycled_blocks resizes copies pitches_rows
    serves_threads
  ].freeze
  STREAM_RULES = %i[writes_after_queued_work keeps_streams_apart honours_declared_uses].freeze

  def conform(recipe, kind)
    @kind = kind
    @pools = []
    @allocator = instance_exec(&RECIPES.fetch(recipe))
    RULES.each { send(_1) }
    with_streams { |*streams| STREAM_RULES.each { send(_1, *streams) } } unless host?
    check_invariants
    leaves_nothing
  end

  private

  def host? = @kind == :host
  def direct = Allocator.direct(@kind)
  def pool(limit: 16 * MIB) = CumoPool::Pool.new(kind: @kind, limit:).tap { @pools << _1 }
  def allocate(...) = @allocator.allocate(...)

  def fill(buffer, letter, stream: nil)
    host? ? buffer.write(letter * buffer.size) : driver.fill(buffer.address, buffer.size, letter.ord, stream:)
    buffer
  end

  def assert_holds(letter, buffer, rule = caller_locations(1, 1).first.label)
    assert_equal buffer.size, buffer.read.count(letter), "#{rule}: bytes that are #{letter.inspect}"
  end

  # One of the gem's, and one that is not ordered against the null stream.
  def with_streams
    streams = [CumoPool::Stream.new, driver.create_stream]
    yield(*streams)
    driver.synchronize
    streams.first.close
    driver.destroy_stream(streams.last)
  end

  def keeps_blocks_apart
    sizes = [1, 511, 512, 513, SMALL, SMALL + 1, 3 * SMALL, LARGEST]
    buffers = sizes.zip("a".."z").to_h { |size, letter| [letter, fill(allocate(size), letter)] }
    assert_equal sizes.map { [_1, @kind, 0] }, (buffers.values.map { [_1.size, _1.kind, _1.address % 512] })
    buffers.each { |letter, buffer| assert_holds letter, buffer }
    buffers.each_value(&:free)
  end

  def refuses_absurd_sizes
    empty = allocate(0)
    assert_equal [0, 0, ""], [empty.address, empty.size, empty.read]
    empty.free
    assert_raises(Cumo::CUDA::OutOfMemoryError, ArgumentError) { allocate((2**64) - 8) }
    assert_raises(ArgumentError) { allocate(-1) }
  end

  def knows_its_own
    own = allocate(KIB)
    other = direct.allocate(KIB)
    assert_equal [true, false], [@allocator.owns?(own), @allocator.owns?(other)]
    [own, own, other].each(&:free)
    successor = allocate(KIB)
    assert_equal [false, true], [@allocator.owns?(own), @allocator.owns?(successor)]
    assert_raises(CumoPool::FreedError) { own.read }
    successor.free
  end

  def zeroes_recycled_blocks
    fill(allocate(2 * SMALL), "d").free
    buffer = allocate(2 * SMALL, zero: true)
    assert_holds "\0", buffer
    assert_equal "ee\0\0\0ee", fill(buffer, "e").zero(2, 3).read(0, 7)
    buffer.free
  end

  def resizes
    buffer = fill(allocate(100), "r")
    [200, 3 * SMALL, LARGEST, 100].each { assert_equal [_1, "r" * 100], [buffer.resize(_1).size, buffer.read(0, 100)] }
    address = buffer.address
    assert_raises(Cumo::CUDA::OutOfMemoryError, ArgumentError) { buffer.resize(2**60) }
    assert_equal [address, "r" * 100, true], [buffer.address, buffer.read, @allocator.owns?(buffer)]
    assert_holds "s", fill(buffer.resize(0).resize(SMALL), "s")
    buffer.free
  end

  def copies
    first, second = %w[a b].map { fill(allocate(8), _1) }
    on_host = Allocator.direct(:host).allocate(8)
    on_host.copy_from(second.copy_from(first, offset: 2, length: 3)).write("XY", 6)
    assert_equal "bbaaabXY", first.copy_from(on_host).read
    assert_equal "bbbaaabX", first.copy_from(first, offset: 1, length: 7).read
    [first, second, on_host].each(&:free)
  end

  def pitches_rows
    buffer = @allocator.allocate_pitched(33, 10)
    pitch = %i[managed device].include?(@kind) ? 64 : 33
    assert_equal [pitch, 10 * pitch], [buffer.pitch, buffer.size]
    buffer.free
  end

  def serves_threads
    threads = %w[x y z].map do |letter|
      Thread.new do
        [KIB, 2 * SMALL, KIB].map do |size|
          buffer = allocate(size).write(letter * size)
          (buffer.read == letter * size).tap { buffer.free }
        end
      end
    end
    assert_equal [true] * 9, threads.flat_map(&:value)
  end

  # Frees a block of `home` that `reader` has yet to copy, and yields to allocate and fill the next.
  def overtake(home, reader, declared: false)
    input = allocate(2 * SMALL, stream: home).write("o" * 2 * SMALL)
    output = allocate(input.size, stream: reader, zero: true)
    driver.slow_copy(output.address, input.address, input.size, stream: reader, seconds: DELAY)
    input.use_on(reader) if declared
    input.free
    successor = yield input.size
    rule = caller_locations(1, 1).first.label
    assert_holds "n", successor, rule
    assert_holds "o", output, rule
    [successor, output].each(&:free)
  end

  def writes_after_queued_work(*streams)
    [nil, *streams].each { |stream| overtake(stream, stream) { allocate(_1, stream:).write("n" * _1) } }
  end

  def keeps_streams_apart(ours, foreign)
    overtake(foreign, foreign) { fill(allocate(_1, stream: ours), "n", stream: ours) }
  end

  def honours_declared_uses(ours, foreign)
    [[ours, foreign], [foreign, ours]].each do |home, reader|
      overtake(home, reader, declared: true) { fill(allocate(_1, stream: home), "n", stream: home) }
    end
  end

  def leaves_nothing
    @allocator.free_all_blocks
    assert_equal [0] * @pools.size, (@pools.map { _1.stats[:reserved_bytes] })
    assert_equal [0, 0, 0], driver.live.values_at(:allocations, :streams, :events) if !host? && driver.fake?
    @pools.each(&:close)
  end
end
