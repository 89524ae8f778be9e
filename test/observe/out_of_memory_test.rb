# frozen_string_literal: true

require_relative "../test_helper"

class OutOfMemoryMessageTest < CumoPoolTest
  def limited(code) = in_child(code, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "64MiB" })

  def test_the_message_names_each_cause
    messages = limited(<<~RUBY)
      refusal = ->(bytes) { assert_raises(Cumo::CUDA::OutOfMemoryError) { cumo_array(bytes) }.message }
      messages = [refusal[65 * MIB]]
      kept = Array.new(120) { cumo_array(MIB / 2) }
      messages << refusal[16 * MIB]
      kept.each_slice(2) { _1.first.free }
      messages << refusal[16 * MIB]
      kept.each(&:free)
      driver.set_taken((16 * GIB) - MIB)
      messages << refusal[32 * MIB]
    RUBY
    causes = ["over the limit", "live data", "fragmentation", "taken by others"]
    assert_equal causes, messages.map { _1[Regexp.union(causes)] }
  end

  def test_a_leak_near_the_limit_is_live_data_whatever_gaps_it_leaves
    message, *figures = in_child(<<~RUBY, env: { CUMO_MEMORY_POOL_LIMIT: "256MiB" })
      kept = Array.new(512) { CumoPool.allocate(MIB / 2) }
      78.times { kept[_1 * 6].free }
      error = assert_raises(Cumo::CUDA::OutOfMemoryError) { CumoPool.allocate(8 * MIB) }
      [error.message, error.requested_bytes, error.live_bytes, error.limit_bytes]
    RUBY
    assert_equal [8 * MIB, 217 * MIB, 256 * MIB], figures
    assert_match(/\Aout of memory to allocate #{8 * MIB} bytes \(total \d+ bytes\): live data holds 217 MiB/, message)
    assert_match(/limit of 256 MiB, and 8 MiB more.*\nTo find the line.*CUMO_MEMORY_POOL_REPORT=/, message)
    assert_nil Cumo::CUDA::OutOfMemoryError.new.live_bytes
  end

  def test_it_names_another_pool_that_holds_the_limit_idle
    [true, false].each do |on|
      message, live = limited(<<~RUBY)
        memory_pool.disable unless #{on}
        pools = %i[device host].map { CumoPool::Pool.new(kind: _1, initial_size: 64 * MIB) }
        kept = pools.map { _1.allocate(4 * KIB) }
        error = assert_raises(StandardError) { cumo_array(8 * MIB) }
        [error.message, #{on} ? error.live_bytes : 4 * KIB]
      RUBY
      assert_includes message, ": another pool, a CumoPool::Pool of device memory, holds 64 MiB, of which 4 KiB is live"
      assert_equal 4 * KIB, live
    end
  end

  def test_a_pool_that_holds_the_limit_live_is_named_beside_the_live_data
    assert_match(/: live data holds 60 MiB .*; the default pool holds .* of which 60 MiB is live/, limited(<<~RUBY))
      kept = cumo_array(60 * MIB)
      assert_raises(Cumo::CUDA::OutOfMemoryError) { CumoPool::Pool.new(kind: :device).allocate(8 * MIB) }.message
    RUBY
  end

  def test_a_scheduled_fiber_waits_for_a_handler_that_sleeps_in_another
    assert_equal [20 * MIB] * 2, limited(<<~RUBY)
      # It runs each sleeping fiber in turn, and keeps no time.
      scheduler = Class.new do
        def ready = @ready ||= []
        def kernel_sleep(*) = (ready << Fiber.current) && Fiber.yield
        def fiber(&) = Fiber.new(&).tap(&:resume)
        def close = (ready.shift.resume until ready.empty?)
        %i[block unblock io_wait fiber_interrupt].each { |name| define_method(name) { |*| raise name.name } }
      end
      cache = CumoPool.allocate(60 * MIB)
      CumoPool.on_out_of_memory { 3.times { sleep 0.001 } && cache.free }
      buffers = []
      Fiber.set_scheduler(scheduler.new)
      2.times { Fiber.schedule { buffers << CumoPool.allocate(20 * MIB) } }
      Fiber.set_scheduler(nil)
      buffers.map(&:size)
    RUBY
  end

  def test_while_profiling_it_names_the_lines_that_hold_memory
    message, line = limited(<<~RUBY)
      kept = []
      error = assert_raises(Cumo::CUDA::OutOfMemoryError) do
        CumoPool.profile do
          kept << cumo_array(MIB)
          loop { kept << Cumo::UInt8.new(16 * MIB).allocate }
        end
      end
      [error.message, __LINE__ - 3]
    RUBY
    assert_match(/\Aout of memory to allocate.*\nStill referenced, by line:\n  48 MiB in 3 blocks from \S+:#{line}\n/,
                 message)
  end

  def test_a_handler_runs_last_and_can_make_room
    limited(<<~RUBY)
      cache = []
      calls = []
      handler = CumoPool.on_out_of_memory { calls << _1 }
      CumoPool.on_out_of_memory(&cache.method(:clear))
      garbage { 30.times { cumo_array(MIB) } }
      garbage { cache << cumo_array(40 * MIB) }
      assert_empty calls
      kept = cumo_array(41 * MIB)
      assert_equal [41 * MIB], calls
      assert CumoPool.remove_out_of_memory_handler(handler)
      assert_raises(Cumo::CUDA::OutOfMemoryError) { cumo_array(42 * MIB) }
      assert_equal [41 * MIB], calls
    RUBY
  end

  def test_a_handler_never_re_enters
    assert_equal 2, limited(<<~RUBY)
      calls = 0
      too_much = -> { assert_raises(Cumo::CUDA::OutOfMemoryError) { cumo_array(GIB) } }
      CumoPool.on_out_of_memory do
        calls += 1
        too_much.call
        Fiber.new { too_much.call }.resume
        Thread.new { too_much.call }.join
      end
      2.times { too_much.call }
      calls
    RUBY
  end

  def test_what_a_handler_raises_or_throws_reaches_the_caller
    limited(<<~RUBY)
      ways = [-> { raise IOError }, -> { throw :out, 5 }, -> {}]
      CumoPool.on_out_of_memory { ways.shift.call }
      assert_raises(IOError) { cumo_array(GIB) }
      assert_equal 5, catch(:out) { cumo_array(GIB) }
      assert_raises(Cumo::CUDA::OutOfMemoryError) { CumoPool.allocate(GIB) }
      assert_empty ways
      assert_raises(ArgumentError) { CumoPool.on_out_of_memory }
    RUBY
  end

  def test_a_handler_runs_only_in_its_own_ractor
    assert_equal [0, 1], limited(<<~RUBY)
      Warning[:experimental] = false
      main_calls = 0
      CumoPool.on_out_of_memory { main_calls += 1 }
      ractor = Ractor.new do
        calls = 0
        CumoPool.on_out_of_memory { calls += 1 }
        CumoPool.allocate(GIB)
      rescue Cumo::CUDA::OutOfMemoryError
        calls
      end
      own_calls = ractor.respond_to?(:value) ? ractor.value : ractor.take
      [main_calls, own_calls]
    RUBY
  end
end
