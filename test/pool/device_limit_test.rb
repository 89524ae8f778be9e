# frozen_string_literal: true

require_relative "../test_helper"
require_relative "../support/filling"

# The default limit follows the card, and each device can have a limit of its own.
class DeviceLimitTest < CumoPoolTest
  parallelize_me!

  include TestSupport::Filling

  { buffers: nil, arrays: true }.each do |subject, cumo|
    %w[ON OFF].each do |switch|
      options = { cumo:, env: { CUMO_MEMORY_POOL: switch } }

      define_method("test_#{subject}_get_what_others_leave_with_the_pool_#{switch}") do
        limited(<<~RUBY, nil, **options)
          driver.set_taken(16 * GIB)
          assert_match(/taken by others/, fill(8).last.message)
          driver.set_taken(15 * GIB)
          kept = [take(8)]
          assert_match(/taken by others/, fill(2 * GIB).last.message)
          driver.set_taken(0)
          assert_operator CumoPool.limit, :>, 15 * GIB
          assert_equal 7, fill(2 * GIB, kept).first.size - 1
          assert_operator driver.peak_bytes, :<=, 16 * GIB
        RUBY
      end

      define_method("test_#{subject}_get_the_headroom_last_and_cheaply_with_the_pool_#{switch}") do
        limited(<<~RUBY, nil, **options)
          driver.set_taken(16 * GIB - 484 * MIB)
          handled = 0
          CumoPool.on_out_of_memory { handled += 1 }
          kept = [take(16 * MIB)]
          assert_equal 1, handled
          200.times { take(MIB).free }
          fill(MIB, kept)
          assert_equal 484 * MIB, driver.peak_bytes
          assert_operator handled, :<=, 12
        RUBY
      end

      define_method("test_#{subject}_stay_out_of_what_others_take_later_with_the_pool_#{switch}") do
        limited(<<~RUBY, nil, **options)
          take(MIB).free
          driver.set_taken(13 * GIB)
          fill(64 * MIB)
          assert_includes (2 * GIB)..(3 * GIB), driver.peak_bytes
        RUBY
      end
    end
  end

  def test_the_default_limit_comes_back_when_others_have_come_and_gone
    limited(<<~RUBY, nil)
      kept = [take(8 * GIB)]
      driver.set_taken(7 * GIB)
      fill(2 * GIB, kept)
      driver.set_taken(0)
      fill(GIB, kept)
      assert_equal 16 * GIB, driver.peak_bytes
    RUBY
  end

  def test_memory_that_others_leave_is_told_from_our_own_untouched_memory
    { "ON" => "driver.set_taken(3 * GIB); 13", "OFF" => "8" }.each do |switch, event|
      limited(<<~RUBY, nil, env: { CUMO_MEMORY_POOL: switch })
        driver.set_taken(8 * GIB)
        kept = [take(6 * GIB)]
        left_for_us = (#{event})
        fill(GIB, kept)
        assert_equal left_for_us * GIB, driver.peak_bytes
      RUBY
    end
  end

  def test_garbage_goes_before_the_headroom_does
    limited(<<~RUBY, nil, env: { CUMO_MEMORY_POOL_GC: "OFF" })
      driver.set_taken(14 * GIB)
      GC.disable
      40.times { garbage { take(128 * MIB) } }
      assert_operator driver.peak_bytes, :<=, 1536 * MIB
    RUBY
  end

  def test_an_initial_size_can_have_the_headroom
    limited(<<~RUBY, nil)
      driver.set_taken(16 * GIB - 484 * MIB)
      assert_equal 16 * MIB, CumoPool::Pool.new(kind: :device, initial_size: 16 * MIB).stats[:reserved_bytes]
    RUBY
  end

  def test_one_devices_limit_lasts_until_all_are_set
    limited(<<~RUBY)
      limits = -> { [0, 1].map { driver.use_device(_1).then { CumoPool.limit } } }
      CumoPool.set_limit("25%", device: 1)
      assert_equal 0, driver.live[:contexts]
      assert_equal [GIB, 4 * GIB], limits.call
      assert_equal 4, fill(GIB).first.size
      CumoPool.limit = "1GiB"
      assert_equal [GIB, GIB], limits.call
      CumoPool.set_limit(nil, device: 0)
      assert_equal [15.5 * GIB, GIB], limits.call
    RUBY
  end

  def test_a_bad_limit_for_one_device_is_named_and_changes_nothing
    limited(<<~RUBY)
      assert_match(/device must be under 64/, assert_raises(ArgumentError) { CumoPool.set_limit(1, device: 64) }.message)
      take(1)
      { ["1,5GiB", 0] => /decimal point/, [1.5, 0] => /limit must be/, [MIB, 2] => /device 2 does not exist/,
        [MIB, -1] => /device must not be negative/, [MIB, nil] => /device must be an Integer/ }.each do |(size, device), why|
        assert_match why, assert_raises(ArgumentError, TypeError) { CumoPool.set_limit(size, device:) }.message
      end
      assert_equal GIB, CumoPool.limit
    RUBY
  end

  def test_card_memory_is_the_current_devices
    limited(<<~RUBY)
      driver.set_taken(GIB)
      driver.set_capacity(2 * GIB, device: 1)
      assert_equal({ free: 15 * GIB, total: 16 * GIB }, CumoPool.card_memory)
      driver.use_device(1)
      assert_equal({ free: 2 * GIB, total: 2 * GIB }, CumoPool.card_memory)
    RUBY
  end

  def test_on_the_host_backend_the_host_stands_for_device_zero
    limited(<<~RUBY, driver: :host)
      assert_includes 1..CumoPool.card_memory[:total], CumoPool.card_memory[:free]
      CumoPool.set_limit(MIB, device: 0)
      assert_match(/no GPU/, assert_raises(CumoPool::NoDeviceError) { CumoPool.set_limit(GIB, device: 1) }.message)
      assert_equal MIB, CumoPool.limit
    RUBY
  end
end
