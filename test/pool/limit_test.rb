# frozen_string_literal: true

require_relative "../test_helper"
require_relative "../support/filling"

# Managed memory hardly ever fails, so only the limit keeps a program inside the card. The judge
# here is the fake driver's own count of what the process held, never the gem's.
class LimitTest < CumoPoolTest
  parallelize_me!

  include TestSupport::Filling

  { buffers: nil, arrays: true }.each do |subject, cumo|
    define_method("test_the_limit_holds_for_#{subject}") do
      limited(<<~RUBY, cumo:)
        kept, error = fill(10 * MIB)
        assert_instance_of Cumo::CUDA::OutOfMemoryError, error
        assert_includes 100..102, kept.size
        assert_operator driver.peak_bytes, :<=, GIB
        assert_equal driver.held_bytes, CumoPool.stats[:reserved_bytes]
        kept.pop.free
        take(10 * MIB)
        check_invariants
      RUBY
    end

    define_method("test_the_limit_holds_for_#{subject}_with_the_pool_off") do
      limited(<<~RUBY, cumo:, env: { CUMO_MEMORY_POOL: "OFF" })
        kept, error = fill(100 * MIB)
        assert_instance_of Cumo::CUDA::RuntimeError, error
        assert_equal [10, 1000 * MIB], [kept.size, driver.peak_bytes]
        kept.pop.free
        take(100 * MIB)
      RUBY
    end

    define_method("test_pooled_and_unpooled_#{subject}_share_one_limit") do
      limited(<<~RUBY, cumo:)
        pooled = take(600 * MIB)
        memory_pool.disable
        unpooled, = fill(100 * MIB)
        memory_pool.enable
        assert_raises(Cumo::CUDA::OutOfMemoryError) { take(100 * MIB) }
        assert_equal 4, unpooled.size
        assert_operator driver.peak_bytes, :<=, GIB
      RUBY
    end

    define_method("test_cached_segments_make_way_for_unpooled_#{subject}") do
      limited(<<~RUBY, cumo:)
        take(600 * MIB).free
        memory_pool.disable
        take(600 * MIB)
        assert_operator driver.peak_bytes, :<=, GIB
      RUBY
    end

    define_method("test_the_default_limit_keeps_#{subject}_inside_the_free_memory") do
      limited(<<~RUBY, nil, cumo:)
        driver.set_taken(12 * GIB)
        kept, error = fill(64 * MIB)
        assert_instance_of Cumo::CUDA::OutOfMemoryError, error
        assert_includes (3 * GIB)..(4 * GIB), driver.peak_bytes
      RUBY
    end

    define_method("test_the_default_limit_holds_for_#{subject}_with_the_pool_off") do
      limited(<<~RUBY, nil, cumo:, env: { CUMO_MEMORY_POOL: "OFF" })
        driver.set_taken(12 * GIB)
        fill(64 * MIB)
        assert_includes (3 * GIB)..(4 * GIB), driver.peak_bytes
      RUBY
    end

    define_method("test_each_device_has_its_own_limit_for_#{subject}") do
      limited(<<~RUBY, cumo:)
        kept = [0, 1].map do |device|
          driver.use_device(device)
          fill(256 * MIB).first
        end
        assert_equal [4, 4], kept.map(&:size)
        assert_equal [GIB, GIB], [driver.peak_bytes(0), driver.peak_bytes(1)]
      RUBY
    end

    define_method("test_threads_racing_for_#{subject}_stay_under_the_limit") do
      limited(<<~RUBY, cumo:)
        kept = Array.new(4) { |i| Thread.new { fill((i + 1) * 3 * MIB).first } }.map(&:value)
        assert_includes (900 * MIB)..GIB, driver.peak_bytes
        check_invariants
      RUBY
    end
  end

  def test_the_limit_holds_in_every_link_and_require_order
    %i[default symbolic no_plt].product([%w[cumo cumo_pool], %w[cumo_pool cumo]]) do |link, features|
      assert_equal GIB, limited("fill(256 * MIB); driver.peak_bytes", cumo: { link: }, features:)
    end
  end

  def test_the_limit_holds_on_older_drivers_and_cards
    %i[cuda11 no_concurrent_access].each do |driver|
      limited("fill(64 * MIB); assert_equal GIB, driver.peak_bytes", driver:)
      limited("fill(64 * MIB); assert_includes (14 * GIB)..(16 * GIB), driver.peak_bytes", nil, driver:)
    end
  end

  def test_mixed_sizes_never_pass_the_limit
    limited(<<~RUBY, "256MiB")
      random = Random.new(1)
      slots = Array.new(64)
      refused = 0
      1500.times do
        slot = random.rand(slots.size)
        slots[slot]&.free
        random.rand(10).zero? ? memory_pool.disable : memory_pool.enable
        slots[slot] = take((2**random.rand(0.0..26.0)).to_i)
      rescue Cumo::CUDA::OutOfMemoryError, Cumo::CUDA::RuntimeError
        refused += 1
      end
      assert_operator refused, :>, 0
      assert_operator driver.peak_bytes, :<=, 256 * MIB
      check_invariants
    RUBY
  end

  def test_contexts_of_one_device_share_its_limit
    limited(<<~RUBY)
      driver.create_context
      first = take(600 * MIB)
      driver.create_context
      assert_raises(Cumo::CUDA::OutOfMemoryError) { take(600 * MIB) }
      first.free
      take(600 * MIB)
      assert_operator driver.peak_bytes, :<=, GIB
    RUBY
  end

  def test_streams_share_the_limit
    limited(<<~RUBY)
      first, second = Array.new(2) { driver.create_stream }
      held = CumoPool.allocate(600 * MIB, stream: first)
      assert_raises(Cumo::CUDA::OutOfMemoryError) { CumoPool.allocate(600 * MIB, stream: second) }
      held.free
      CumoPool.allocate(600 * MIB, stream: second)
      assert_operator driver.peak_bytes, :<=, GIB
    RUBY
  end

  def test_the_default_limit_follows_what_others_take_later
    limited(<<~RUBY, nil)
      first = take(GIB)
      driver.set_taken(13 * GIB)
      fill(64 * MIB)
      assert_includes (2 * GIB)..(3 * GIB), driver.peak_bytes
    RUBY
  end

  def test_the_default_limit_is_each_devices_own
    limited(<<~RUBY, nil)
      driver.set_capacity(2 * GIB, device: 1)
      driver.use_device(0)
      kept = take(4 * GIB)
      driver.use_device(1)
      assert_raises(Cumo::CUDA::OutOfMemoryError) { take(2 * GIB + 1) }
      assert_equal 0, driver.peak_bytes(1)
    RUBY
  end

  def test_a_full_card_is_out_of_memory
    limited(<<~RUBY, nil)
      driver.set_taken(16 * GIB)
      assert_raises(Cumo::CUDA::OutOfMemoryError) { take(MIB) }
      assert_equal 0, driver.peak_bytes
    RUBY
  end

  def test_an_explicit_limit_within_the_card_does_not_oversubscribe_it
    limited(<<~RUBY, "8GiB")
      driver.set_taken(14 * GIB)
      fill(64 * MIB)
      assert_includes GIB..(2 * GIB), driver.peak_bytes
    RUBY
  end

  def test_an_explicit_limit_within_the_card_does_not_oversubscribe_it_with_the_pool_off
    limited(<<~RUBY, "8GiB", env: { CUMO_MEMORY_POOL: "OFF" })
      driver.set_taken(14 * GIB)
      fill(64 * MIB)
      assert_includes GIB..(2 * GIB), driver.peak_bytes
    RUBY
  end

  def test_a_limit_above_the_cards_size_allows_oversubscription
    limited("fill(GIB); assert_equal 20 * GIB, driver.peak_bytes", "20GiB")
  end

  def test_the_last_bytes_under_the_limit_can_be_had
    limited(<<~RUBY, "100MiB")
      kept = [take(98 * MIB), take(MIB), take(MIB)]
      assert_raises(Cumo::CUDA::OutOfMemoryError) { take(1) }
      assert_equal 100 * MIB, driver.peak_bytes
    RUBY
  end

  def test_a_lowered_limit_keeps_live_blocks_and_refuses_growth
    limited(<<~RUBY)
      kept = take(512 * MIB)
      kept.write("still here")
      CumoPool.limit = "256MiB"
      assert_raises(Cumo::CUDA::OutOfMemoryError) { take(100 * MIB) }
      assert_equal "still here", kept.read(0, 10)
      kept.free
      take(100 * MIB)
      assert_equal 512 * MIB, driver.peak_bytes
    RUBY
  end

  def test_a_driver_failure_costs_none_of_the_limit
    limited(<<~RUBY)
      driver.inject(:cuMemAllocManaged, for_good: true) do
        3.times { assert_raises(Cumo::CUDA::RuntimeError) { take(GIB) } }
      end
      assert_equal GIB, take(GIB).size
    RUBY
  end

  def test_the_message_says_what_failed_and_how_to_change_it
    message = limited("kept = take(600 * MIB); fill(512 * MIB).last.message")
    assert_match(/\Aout of memory to allocate #{512 * MIB} bytes \(total \d+ bytes\)/, message)
    assert_match(/limit.*CUMO_MEMORY_POOL_LIMIT/m, message)
  end

  def test_every_way_to_write_a_limit
    limited(<<~RUBY, nil)
      default = CumoPool.limit
      assert_includes (14 * GIB)...(16 * GIB), default
      { 4096 => 4096, "4096" => 4096, "512MB" => 512_000_000, "1.5GiB" => 3 * GIB / 2, "50%" => 8 * GIB,
        nil => default }.each do |limit, bytes|
        CumoPool.limit = limit
        assert_equal bytes, CumoPool.limit, limit.inspect
      end
    RUBY
  end

  def test_an_unreadable_limit_is_named_and_changes_nothing
    limited(<<~RUBY)
      ["lots", "12 parsecs", "-1GiB", "GiB", "1.2.3MB", "NaN%", "1e999GiB", -1].each do |limit|
        assert_includes assert_raises(ArgumentError, limit.inspect) { CumoPool.limit = limit }.message, limit.to_s
      end
      [[1], Object.new, 2**64].each { |limit| assert_raises(TypeError, ArgumentError) { CumoPool.limit = limit } }
      assert_equal GIB, CumoPool.limit
    RUBY
  end

  def test_an_unreadable_limit_in_the_environment_is_an_error_before_any_memory_is_taken
    [nil, true].each do |cumo|
      limited(<<~RUBY, "8 gigs", cumo:, features: [*("cumo" if cumo)])
        error = assert_raises(StandardError) do
          require "cumo_pool"
          take(MIB)
        end
        assert_match(/CUMO_MEMORY_POOL_LIMIT.*8 gigs|8 gigs.*CUMO_MEMORY_POOL_LIMIT/, error.message)
        assert_equal 0, driver.peak_bytes
      RUBY
    end
  end

  def test_the_limit_holds_on_the_host_backend
    limited("assert_equal 4, fill(256 * MIB).first.size", driver: :host)
  end

  def test_the_default_limit_on_the_host_is_within_the_machines_memory
    total = Integer(File.read("/proc/meminfo")[/MemTotal:\s*(\d+)/, 1]) * KIB
    assert_includes 1..total, in_child("CumoPool.limit", driver: :host)
  end
end
