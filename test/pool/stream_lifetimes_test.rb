# frozen_string_literal: true

require_relative "../test_helper"

# Streams that come and go: what they cost, who gets their memory, and who waits. A test that waited for a stalled
# stream would hang.
class StreamLifetimesTest < CumoPoolTest
  parallelize_me!

  PRELUDE = <<~RUBY.tr("\n", ";")
    def on(stream, bytes = MIB) = CumoPool.allocate(bytes, stream:)
    def fill(buffer, stream, letter) = buffer.tap { driver.fill(_1.address, 4, letter.ord, stream:) }
    def finish(stream) = driver.destroy_stream(stream).then { memory_pool.free_all_blocks(stream) }
    def purchases = CumoPool.stats[:driver_allocations]
    def churn = 3.times { finish(driver.create_stream.tap { on(_1, 8).free }) }
  RUBY

  # Each yields a new stream, and then ends it.
  TASKS = {
    closed: "def task = CumoPool::Stream.new.tap { yield _1 }.close",
    dropped: "def task = yield(CumoPool::Stream.new)",
    destroyed_unannounced: "def task = driver.destroy_stream(driver.create_stream.tap { yield _1 })",
    abandoned: "def task = yield(driver.create_stream)",
    announced: "def task = finish(driver.create_stream.tap { yield _1 })"
  }.freeze

  TASKS.each do |name, task|
    define_method("test_500_streams_that_are_#{name}_make_a_few_driver_allocations") do
      [KIB, 64 * MIB].each do |bytes|
        assert_operator scenario("#{task}; 500.times { task { on(_1, #{bytes}).free } }; purchases"), :<=, 4
      end
    end

    define_method("test_a_scalar_from_each_of_400_streams_that_are_#{name}_holds_a_few_mib") do
      assert_operator scenario(<<~RUBY), :<=, 4 * MIB
        #{task}
        kept = []
        400.times { task { |stream| on(stream, 4 * KIB).free || kept << on(stream, 4) } }
        driver.peak_bytes
      RUBY
    end
  end

  %i[fake cuda11].each do |driver|
    define_method("test_cumos_streams_hand_their_memory_on_around_the_arrays_that_survive_on_#{driver}") do
      scenario(<<~RUBY, driver:, cumo: { flavour: :newest })
        kept = Array.new(400) do |turn|
          stream = Cumo::CUDA::Stream.new(non_blocking: true)
          stream.with { cumo_array(512 * KIB).free.then { cumo_array(KIB).fill_bytes(turn % 256) } }.tap { stream.destroy }
        end
        assert_equal Array.new(400) { [_1 % 256] }, kept.map { _1.to_a.uniq }
        # Without ids, the heir of a handle looks like a stream that goes on.
        assert_operator purchases, :<=, 4 if #{driver == :fake}
        assert_operator driver.peak_bytes, :<=, 8 * MIB
      RUBY
    end
  end

  def test_what_an_ended_stream_held_serves_the_null_stream
    scenario(<<~RUBY)
      churn
      $kept = on(nil, 8)
      address = on(stream = driver.create_stream, 64 * MIB).then { |it| it.address.tap { it.free } }
      finish(stream)
      assert_equal [0, address], [memory_pool.free_bytes, on(nil, 64 * MIB).address]
    RUBY
  end

  # As Cumo's finalizer does, it announces the end first and destroys without waiting.
  def test_a_stream_that_ends_under_its_kernel_hands_nothing_on_until_that_is_done
    scenario(<<~RUBY)
      churn
      old = driver.create_stream
      address = fill(on(old), old, "o").then { |it| it.address.tap { it.free } }
      memory_pool.free_all_blocks(old)
      driver.destroy_stream(old)
      assert_equal old, heir = driver.create_stream
      early = [heir, nil].map { fill(on(_1), _1, "n") }
      driver.synchronize
      assert_equal [%w[nnnn nnnn], address], [early.map { _1.read(0, 4) }, on(heir).address]
    RUBY
  end

  def test_a_survivor_that_is_freed_under_another_streams_kernel_is_not_reused_until_that_is_done
    scenario(<<~RUBY)
      survivor = on(old = driver.create_stream, 64 * MIB)
      finish(old)
      on(heir = driver.create_stream, 8)
      address = fill(survivor, driver.create_stream, "o").address
      survivor.free
      early = fill(on(heir, 64 * MIB), heir, "n")
      driver.synchronize
      assert_equal ["nnnn", address], [early.read(0, 4), on(heir, 64 * MIB).address]
    RUBY
  end

  def test_a_stream_that_goes_on_after_free_all_blocks_keeps_its_blocks
    scenario(<<~RUBY)
      kept = fill(on(stream = driver.create_stream), stream, "k")
      memory_pool.free_all_blocks(stream)
      fill(on(stream), stream, "n").free
      assert_equal "kkkk", kept.read(0, 4)
      kept.free
      memory_pool.free_all_blocks
      assert_equal [0, 0], driver.live.values_at(:allocations, :events)
    RUBY
  end

  def test_a_survivors_memory_goes_back_when_the_process_idles
    scenario(<<~RUBY, env: { CUMO_MEMORY_POOL_IDLE: "0.1" })
      survivor = on(stream = driver.create_stream, GIB)
      finish(stream)
      survivor.free
      assert(6000.times.any? { driver.held_bytes.zero? || !sleep(0.01) })
    RUBY
  end

  { own: "CumoPool::Stream.new", blocking: "driver.create_stream(blocking: true)",
    non_blocking: "driver.create_stream", null: "nil" }.each do |name, stream|
    define_method("test_growth_and_ending_streams_do_not_wait_for_a_kernel_on_a_#{name}_stream") do
      scenario(<<~RUBY)
        busy = #{stream}
        Array.new(10) { on(busy, 64 * MIB) }.each(&:free)
        fill(on(busy, KIB), busy, "b")
        driver.stall(busy) do
          other = driver.create_stream
          [other, (nil if busy)].each { |asker| (100..600).step(100) { on(asker || other, _1 * MIB).free } }
          finish(other)
          churn
        end
        assert_equal 0, CumoPool.stats[:driver_frees]
      RUBY
    end
  end

  def test_beside_idle_streams_of_the_gems_own_rising_sizes_do_not_pile_up
    scenario(<<~RUBY)
      streams = CumoPool::StreamPool.new(2)
      (1..256).each { on(streams.next, _1 * MIB).free }
      assert_operator driver.peak_bytes, :<=, GIB
    RUBY
  end

  private

  def scenario(code, **options) = in_child("#{PRELUDE}(#{code}).tap { check_invariants }", timeout: 60, **options)
end
