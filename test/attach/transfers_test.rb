# frozen_string_literal: true

require_relative "../test_helper"
require_relative "../support/transfer_checks"

class TransfersTest < CumoPoolTest
  include TransferChecks

  COUNT = <<~RUBY
    def copies = driver.reset_calls.then { yield }.then { driver.calls(:cuMemcpy) }
    bytes = Random.new(1).bytes(MIB)
    array = cumo_array(MIB)
  RUBY

  def test_the_driver_does_every_transfer_but_a_tiny_read_or_refill
    in_child(COUNT + <<~RUBY, cumo: true)
      assert_equal [1, 1], [copies { array.store_binary(bytes) }, copies { array.to_binary }]
      assert_equal [1, 0], [copies { array = Cumo::UInt8.from_binary("a" * 512) }, copies { array.to_binary }]
      assert_equal 0, copies { array.store_binary("b" * 512) }
    RUBY
  end

  def test_a_failed_copy_falls_back_to_the_host
    in_child(COUNT + <<~RUBY, cumo: true)
      driver.inject(:cuMemcpy, for_good: true)
      assert array.store_binary(bytes).to_binary.b == bytes
      assert_equal 2, driver.faults_fired
    RUBY
  end

  def test_an_array_from_before_the_attach_is_left_alone
    in_child(COUNT + <<~RUBY, cumo: true, features: ["cumo"])
      require "cumo_pool"
      assert_equal 0, copies { assert array.store_binary(bytes).to_binary.b == bytes }
    RUBY
  end

  def test_a_cumo_that_makes_its_own_copies_keeps_them_and_gets_help_with_a_tiny_new_array
    in_child(COUNT + <<~RUBY, cumo: { flavour: :newest })
      assert_equal [0, 0], [copies { array.store_binary(bytes) }, copies { array.to_binary }]
      assert_equal 1, driver.calls(:cuMemHostAlloc)
      assert_equal 1, copies { Cumo::UInt8.from_binary("a" * 64) }
    RUBY
  end
end
