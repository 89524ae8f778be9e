# frozen_string_literal: true

require_relative "../test_helper"

class OutOfMemoryMessageTest < CumoPoolTest
  def limited(code) = in_child(code, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "64MiB" })

  def test_the_message_names_each_cause
    messages = limited(<<~RUBY)
      refusal = ->(bytes) { assert_raises(Cumo::CUDA::OutOfMemoryError) { cumo_array(bytes) }.message }
      messages = [refusal[65 * MIB]]
      kept = Array.new(60) { cumo_array(MIB) }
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
      garbage { cumo_array(40 * MIB) }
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
