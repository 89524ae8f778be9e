# frozen_string_literal: true

require_relative "../test_helper"

# Other tests pass when the fake stays quiet, so this shows that it does catch what it should.
class FakeDriverTest < CumoPoolTest
  parallelize_me!

  def test_work_with_no_order_between_it_runs_the_wrong_way_round
    in_child(<<~RUBY, features: [])
      from, to = Array.new(2) { driver.allocate(4) }
      driver.write(from, "old!")
      driver.slow_copy(to, from, 4, stream: driver.create_stream)
      driver.fill(from, 4, "n".ord, stream: driver.create_stream)
      assert_equal 2, driver.pending
      driver.synchronize
      assert_equal "nnnn", driver.read(to, 4)
    RUBY
  end

  def test_the_null_stream_waits_for_blocking_streams_only
    in_child(<<~RUBY, features: [])
      address = driver.allocate(2)
      driver.write(address, "..")
      driver.fill(address, 1, "b".ord, stream: driver.create_stream(blocking: true))
      driver.fill(address + 1, 1, "n".ord, stream: driver.create_stream)
      assert_equal "b.", driver.read(address, 2)
    RUBY
  end

  def test_an_event_orders_two_streams
    in_child(<<~RUBY, features: [])
      address = driver.allocate(1)
      first, second = Array.new(2) { driver.create_stream }
      event = driver.fetch(:cuEventCreate, 0)
      driver.fill(address, 1, "x".ord, stream: first)
      driver.call(:cuEventRecord, event, first)
      driver.call(:cuStreamWaitEvent, second, event, 0)
      assert_equal 600, driver.status(:cuEventQuery, event)
      assert_equal "x", driver.read(address, 1, stream: second)
      assert_equal 0, driver.status(:cuEventQuery, event)
    RUBY
  end

  def test_a_stalled_stream_blocks_whoever_waits_for_it
    in_child(<<~RUBY, features: [])
      stream = driver.create_stream
      driver.fill(driver.allocate(1), 1, 0, stream:)
      waiter = driver.stall(stream) { Thread.new { driver.synchronize(stream) }.tap { assert_nil _1.join(0.1) } }
      waiter.join
      assert_equal 0, driver.pending
    RUBY
  end

  def test_it_complains_about_bad_frees_and_dead_handles
    result = run_ruby(<<~RUBY, features: [])
      address = driver.allocate(1024)
      stream = driver.create_stream
      driver.destroy_stream(stream)
      [address + 512, address, address].map { driver.status(:cuMemFree_v2, _1) } << driver.status(:cuStreamQuery, stream)
    RUBY
    assert_equal [1, 0, 1, 400], result.value
    assert_match(/interior.*double free.*dead or unknown stream/, result.complaints.join)
  end

  def test_thousands_of_streams_can_be_open
    assert_equal 5000, in_child("5000.times { driver.create_stream }; driver.live[:streams]", features: [])
  end

  def test_device_memory_faults_on_the_host
    result = run_ruby("address = driver.allocate(8); Fiddle::Pointer.new(address).to_str(8)", features: [])
    assert_match(/Segmentation fault/, result.stderr)
  end

  def test_only_managed_memory_oversubscribes
    in_child(<<~RUBY, features: [])
      driver.set_taken(15 * GIB)
      assert_equal 2, assert_raises(TestSupport::Driver::Error) { driver.allocate(2 * GIB) }.status
      driver.fetch(:cuMemAllocManaged, 64 * GIB, 1)
      assert_equal [64 * GIB, GIB], [driver.held_bytes, driver.free_memory]
    RUBY
  end

  def test_a_context_takes_its_memory_with_it_and_its_handle_comes_back
    in_child(<<~RUBY, features: [])
      context = driver.create_context(1)
      assert_equal 1, driver.allocation(driver.allocate(8)).device
      driver.destroy_context(context)
      assert_equal({ allocations: 0, streams: 0, events: 0, contexts: 0 }, driver.live)
      assert_equal context, driver.create_context
    RUBY
  end

  def test_it_is_unusable_after_a_fork
    in_child(<<~RUBY, features: [])
      driver.use_device(0)
      assert_equal 3, Process.wait2(fork { exit!(driver.status(:cuCtxSynchronize)) }).last.exitstatus
    RUBY
  end

  def test_an_injected_error_strikes_the_chosen_call
    in_child(<<~RUBY, cumo: true, features: ["cumo"])
      driver.inject(:cuMemAllocManaged, nth: 2, error: 12_345)
      cumo_array(1)
      assert_match(/error=12345/, assert_raises(Cumo::CUDA::RuntimeError) { cumo_array(2) }.message)
      cumo_array(3)
      assert_equal [3, 1], [driver.call_counts[:cuMemAllocManaged], driver.faults_fired]
    RUBY
  end

  def test_the_variants_differ_as_named
    probe = "[driver.status(:cuInit, 0), driver.exports?(:cuCtxGetId)]"
    { fake: [0, true], cuda11: [0, false], stub: [34, true], no_device: [100, true] }.each do |driver, expected|
      assert_equal expected, in_child(probe, driver:, features: [])
    end
    in_child("assert_raises(Fiddle::DLError) { driver }", driver: :none, features: ["fiddle"])
  end

  def test_every_stand_in_works_on_its_own_pool
    TestSupport::Builds::LINKS.each_key do |link|
      in_child(<<~RUBY, cumo: { link: }, features: ["cumo"])
        kept = Cumo::DFloat.new(4).seq
        assert_equal 32, memory_pool.used_bytes
        assert_equal [1, 2, 3, 4], (kept + 1).to_a
      RUBY
    end
  end

  def test_a_failure_in_a_child_fails_the_test
    assert_match(/planted/, assert_raises(Minitest::Assertion) { in_child("flunk 'planted'", features: []) }.message)
    assert_raises(Minitest::Assertion) { in_child("exit 1", features: []) }
    assert_raises(Minitest::Assertion) { in_child("warn 'noise'", features: []) }
    assert_raises(Minitest::Assertion) { in_child("sleep", features: [], timeout: 0.2) }
  end

  def test_this_process_sees_only_the_fake
    assert_predicate driver, :fake?
    assert_equal [File.join(TestSupport::Builds.driver, "libcuda.so.1")],
                 File.read("/proc/self/maps").scan(%r{/\S*libcuda\.so\S*}).uniq
  end
end
