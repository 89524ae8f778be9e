# frozen_string_literal: true

require_relative "../test_helper"

# What only the fake driver can show about streams and waits. The rest is in ordering.rb.
class StreamsTest < CumoPoolTest
  # `waiting` runs its block on a thread, and returns once that is blocked. Were the GVL held
  # meanwhile, the stall could never end.
  PRELUDE = <<~RUBY.tr("\n", ";")
    pool, stream, other = CumoPool::Pool.new(kind: :device), CumoPool::Stream.new, CumoPool::Stream.new
    def waiting(&) = Thread.new(&).tap { |thread| Thread.pass until thread.stop? }
  RUBY

  {
    read: "buffer.read", write: "buffer.write('x')", zero: "buffer.zero", wait: "buffer.wait",
    copy: "pool.allocate(KIB, stream: other).copy_from(buffer)", resize: "buffer.resize(64 * MIB)",
    a_zeroed_allocation: "pool.allocate(KIB, stream:, zero: true)", synchronize: "stream.synchronize",
    closing_a_stream: "stream.close", free_all_blocks: "pool.allocate(64 * MIB).free.then { pool.free_all_blocks }",
    an_uncached_free: "CumoPool::Allocator.direct(:device).allocate(KIB).free",
    an_allocation_at_the_limit: "tight.allocate(KIB).use_on(stream).free.then { tight.allocate(KIB) }"
  }.each do |name, call|
    define_method("test_#{name}_waits_without_the_gvl") do
      scenario(<<~RUBY)
        buffer, tight = pool.allocate(KIB, stream:), CumoPool::Pool.new(kind: :device, limit: KIB)
        driver.fill(buffer.address, KIB, 1, stream:)
        thread = driver.stall(stream) { waiting { #{call} }.tap { assert_nil _1.join(0.05) } }
        thread.join
        assert_equal 0, driver.pending
      RUBY
    end
  end

  def test_a_free_from_another_thread_waits_for_a_read
    scenario(<<~RUBY)
      buffer = pool.allocate(KIB, stream:)
      driver.fill(buffer.address, KIB, "r".ord, stream:)
      driver.reset_calls
      reader, freer = driver.stall(stream) do
        reading = Thread.new { buffer.read }
        Thread.pass while driver.calls(:cuStreamSynchronize).zero?
        [reading, waiting { buffer.free }].tap do |_, freeing|
          assert_equal [nil, false, KIB], [freeing.join(0.05), buffer.freed?, pool.stats[:used_bytes]]
        end
      end
      assert_equal ["r" * KIB, nil, 0], [reader.value, freer.value, pool.stats[:used_bytes]]
    RUBY
  end

  def test_a_declared_use_holds_the_block_only_until_the_stream_is_past_it
    scenario(<<~RUBY)
      buffer = pool.allocate(KIB, stream:).use_on(other)
      driver.fill(address = buffer.address, KIB, 1, stream: other)
      driver.stall(other) { buffer.free }
      assert_equal KIB, pool.stats[:used_bytes]
      other.synchronize
      assert_equal [address, 0], [pool.allocate(KIB, stream:).address, driver.live[:events]]
    RUBY
  end

  def test_blocks_behind_a_slow_stream_neither_slow_an_allocation_nor_hide_others
    scenario(<<~RUBY)
      buffers = ([other] * 200 + [stream]).map { pool.allocate(KIB).use_on(_1) }
      [other, stream].zip(buffers) { |user, buffer| driver.fill(buffer.address, KIB, 1, stream: user) }
      buffers.each(&:free)
      stream.synchronize
      driver.reset_calls
      50.times { pool.allocate(KIB).free }
      assert_operator driver.calls(:cuEventQuery), :<, 50 * 10
      assert_equal 200 * KIB, pool.stats[:used_bytes]
    RUBY
  end

  def test_a_declared_use_holds_when_no_event_can_be_made
    scenario(<<~RUBY)
      buffer = pool.allocate(KIB, stream:).use_on(other)
      driver.fill(buffer.address, KIB, 1, stream: other)
      driver.inject(:cuEventCreate) { buffer.free }
      assert_equal [0, 0], [driver.pending, pool.stats[:used_bytes]]
    RUBY
  end

  def test_events_are_made_on_first_use_and_reused
    scenario(<<~RUBY)
      10.times { pool.allocate(KIB, stream:).use_on(stream).write("x").free }
      buffer = pool.allocate(KIB, stream:)
      assert_empty driver.call_counts.keys.grep(/Event/)
      10.times { buffer.record(stream).wait(other).wait }
      buffer.free
      assert_equal [1, 0], [driver.calls(:cuEventCreate), driver.live[:events]]
    RUBY
  end

  def test_without_a_record_a_wait_is_for_the_buffers_own_stream
    scenario(<<~RUBY)
      buffer = pool.allocate(4, stream:)
      driver.fill(buffer.address, 4, "a".ord, stream:)
      assert_equal "aaaa", driver.read(buffer.wait(other).address, 4, stream: other)
      driver.fill(buffer.address, 4, "b".ord, stream:)
      assert_equal "bbbb", driver.read(buffer.wait.address, 4, stream: other)
    RUBY
  end

  def test_a_stream_is_an_object_a_handle_or_whatever_has_a_handle
    scenario(<<~RUBY)
      addresses = [stream, stream.handle, Struct.new(:handle).new(stream.handle), other].map do |name|
        buffer = pool.allocate(KIB, stream: name).record(name).wait(name).use_on(name)
        buffer.address.tap { buffer.free }
      end
      assert_equal [3, 1], addresses.tally.values
    RUBY
  end

  def test_a_closed_stream_is_refused_and_its_buffers_live_on
    scenario(<<~RUBY)
      buffer = pool.allocate(4, stream:).use_on(other)
      driver.fill(buffer.address, 4, "c".ord, stream:)
      [stream, stream, other].each(&:close)
      [-> { stream.handle }, -> { stream.synchronize }, -> { pool.allocate(1, stream:) }, -> { buffer.record(stream) }]
        .each { assert_raises(CumoPool::ClosedError, &_1) }
      assert_equal "cccc", buffer.resize(64 * MIB).read(0, 4)
      buffer.free
      pool.close
      assert_equal [0, 0], driver.live.values_at(:streams, :allocations)
    RUBY
  end

  def test_a_stream_lasts_as_long_as_its_buffers_and_no_longer
    scenario(<<~RUBY)
      buffer = nil
      garbage { buffer = pool.allocate(4, stream: CumoPool::Stream.new) }
      GC.start
      assert_equal ["kept", 3], [buffer.write("kept").read, driver.live[:streams]]
      buffer.free
      assert_equal 2, driver.live[:streams]
    RUBY
  end

  def test_a_cache_gives_a_dead_streams_block_to_no_heir_of_its_handle
    scenario(<<~RUBY)
      cache = CumoPool::Allocator.fixed(CumoPool::Allocator.direct(:device), min: 1, max: 64 * MIB, keep: 1)
      turns = Array.new(100) do
        handle = driver.create_stream
        buffer = cache.allocate(MIB, stream: handle)
        [handle, buffer.address].tap { driver.destroy_stream(handle).then { buffer.free } }
      end
      turns.each_cons(2) { |(old, freed), (heir, taken)| assert_equal [old, false], [heir, freed == taken] }
      assert_equal 64 * MIB, driver.held_bytes
    RUBY
  end

  # Each queues a fill on a stream that then dies, and leaves its handle to the next.
  { foreign: "fill.(old = driver.create_stream, 'o').free; driver.destroy_stream(old); heir = driver.create_stream",
    collected: "old = nil; garbage { fill.(CumoPool::Stream.new.tap { old = _1.handle }, 'o').free }; GC.start; " \
               "heir = CumoPool::Stream.new",
    freed_late: "late = fill.(old = driver.create_stream, 'o'); driver.destroy_stream(old); " \
                "kept = fill.(heir = driver.create_stream, '-'); late.free",
    per_thread: "old = heir = 2; Thread.new { fill.(old, 'o').free }.join; sleep 0.1" }.each do |name, steps|
    { pool: "CumoPool::Pool.new(kind: :device)", default_pool: "CumoPool",
      cache: "CumoPool::Allocator.fixed(CumoPool::Allocator.direct(:device), min: 1, max: KIB, keep: 4)" }
      .each do |subject, allocator|
      define_method("test_without_stream_ids_the_heir_of_a_#{name}_stream_keeps_its_data_in_a_#{subject}") do
        in_child(<<~RUBY, driver: :cuda11)
          from = #{allocator}
          fill = ->(stream, byte) { from.allocate(4, stream:).tap { driver.fill(_1.address, 4, byte.ord, stream:) } }
          #{steps}
          assert_equal old, heir.respond_to?(:handle) ? heir.handle : heir
          buffer = Thread.new { fill.(heir, "n") }.value
          driver.synchronize
          assert_equal "nnnn", buffer.read
        RUBY
      end
    end
  end

  def test_without_stream_ids_the_gems_own_streams_reuse_blocks_without_a_wait
    scenario(<<~RUBY, driver: :cuda11)
      [stream, stream.handle, stream].each { pool.allocate(KIB, stream: _1).free }
      assert_equal [1, 0], [pool.stats[:driver_allocations], driver.calls(:cuCtxSynchronize)]
    RUBY
  end

  { use_on: "other", record: "other", use_on_a_foreign_stream: "driver.create_stream" }.each do |name, slow|
    define_method("test_#{name}_ahead_of_a_slow_stream_waits_while_other_threads_run") do
      scenario(<<~RUBY)
        slow, turns = #{slow}, 0
        waits = -> { driver.calls(:cuEventSynchronize) }
        thread = driver.stall(slow) do
          runner = Thread.new do
            200.times do
              buffer = pool.allocate(256 * MIB)
              driver.fill(buffer.address, 1, 1, stream: slow)
              buffer.#{name[/record|use_on/]}(slow).free
              turns += 1
            end
          end
          Thread.pass while runner.alive? && waits.call.zero?
          pool.allocate(KIB).free
          assert_includes 1..8, turns
          runner
        end
        thread.join
        assert_operator driver.peak_bytes, :<=, 2 * GIB
      RUBY
    end
  end

  def test_a_subclass_of_stream_is_initialized
    in_child(<<~RUBY)
      class Named < CumoPool::Stream
        attr_reader :name
        def initialize(name, device: nil) = super(device:).then { @name = name }
      end
      stream = Named.new("copies", device: 1)
      assert_equal ["copies", 1, 1], [stream.name, stream.synchronize.device, driver.live[:streams]]
      forgetful = Class.new(CumoPool::Stream) { def initialize = nil }.new
      assert_equal [0, 2], [forgetful.synchronize.device, driver.live[:streams]]
      assert_raises(TypeError) { stream.dup }
    RUBY
  end

  def test_a_stream_pool_gives_streams_inside_a_trap
    in_child(<<~RUBY)
      streams, given = CumoPool::StreamPool.new(2), Queue.new
      trap("USR1") { given << streams.next }
      Process.kill("USR1", Process.pid)
      assert_equal streams.to_a, [given.pop, streams.next]
    RUBY
  end

  def test_a_resize_that_moves_still_follows_a_foreign_stream
    scenario(<<~RUBY)
      foreign = driver.create_stream
      mixed = CumoPool::Allocator.segregator(KIB, small: CumoPool::Allocator.direct(:host), large: pool)
      [pool, mixed].each do |allocator|
        buffer = allocator.allocate(4, stream: foreign).write("kept").resize(64 * MIB)
        driver.fill(buffer.address + 4, 2, "!".ord, stream: foreign)
        assert_equal [:device, "kept!!"], [buffer.kind, buffer.read(0, 6)]
      end
    RUBY
  end

  def test_a_resize_stays_in_place_when_it_can_and_survives_a_failed_copy
    scenario(<<~RUBY)
      buffer = pool.allocate(KIB).write("kept")
      address = buffer.address
      assert_equal [address] * 2, [MIB, 4].map { buffer.resize(_1).address }
      driver.inject(:cuMemcpyAsync) { assert_raises(Cumo::CUDA::RuntimeError) { buffer.resize(64 * MIB) } }
      assert_equal [address, "kept", 512], [buffer.address, buffer.read, pool.stats[:used_bytes]]
    RUBY
  end

  def test_a_large_copy_within_a_buffer_may_overlap_either_way
    bytes = Random.new(1).bytes(20 * MIB)
    buffer = CumoPool::Allocator.direct(:host).allocate(bytes.bytesize + 3).write(bytes)
    assert bytes == buffer.copy_from(buffer, offset: 3, length: bytes.bytesize).read(3), "forwards"
    assert bytes == buffer.copy_from(buffer, source_offset: 3).read(0, bytes.bytesize), "backwards"
  end

  def test_a_stream_pool_takes_turns_and_keeps_its_main_stream_apart
    in_child(<<~RUBY)
      streams = CumoPool::StreamPool.new(3, device: 1)
      assert_equal [0, 1, 2, 0].map { streams[_1] }, Array.new(4) { streams.next }
      assert_equal [[1] * 4, 4], [[*streams, streams.main].map(&:device), driver.live[:streams]]
      refute_includes streams.to_a, streams.main
      [3, 2**64].each { |index| assert_match(/index/, assert_raises(IndexError) { streams[index] }.message) }
      streams.synchronize.close
      assert_equal 0, driver.live[:streams]
    RUBY
  end

  def test_a_pool_reserves_its_initial_size_on_its_device
    in_child(<<~RUBY)
      pool = CumoPool::Pool.new(kind: :device, device: 1, initial_size: 32 * MIB)
      buffers = [1, KIB, 16 * MIB].map { pool.allocate(_1) }
      assert_equal [1, 32 * MIB, 0], [pool.stats[:driver_allocations], driver.held_bytes(1), driver.held_bytes(0)]
      assert_equal "one", buffers.last.write("one").read(0, 3)
    RUBY
  end

  private

  def scenario(code, **options) = in_child(PRELUDE + code, timeout: 60, **options)
end
