# frozen_string_literal: true

require "fileutils"
require_relative "../test_helper"

# On each odd machine the gem works, or says what is wrong.
class MachinesTest < CumoPoolTest
  parallelize_me!

  { none: /not installed/, no_device: /CUDA_VISIBLE_DEVICES/ }.each do |driver, reason|
    define_method("test_with_#{driver}_it_runs_on_the_host_and_says_why_there_is_no_gpu") do
      in_child(<<~RUBY, driver:)
        assert_equal [:host, "ok"], [CumoPool.backend, CumoPool.allocate(2).write("ok").read]
        [-> { CumoPool::Pool.new(kind: :device) }, -> { CumoPool::Allocator.direct(:pinned) },
         -> { CumoPool::Stream.new }].each do |use|
          assert_match #{reason.inspect}, assert_raises(CumoPool::NoDeviceError, &use).message
        end
      RUBY
    end
  end

  def test_the_toolkits_stub_is_named_and_the_way_round_it_works
    assert_match(/stub.*BACKEND=host/, refusal(driver: :stub))
    assert_equal :host, in_child("CumoPool.backend", driver: :stub, env: { CUMO_MEMORY_POOL_BACKEND: "host" })
  end

  def test_a_driver_that_does_not_match_its_kernel_module_is_named_and_not_remembered
    in_child(<<~RUBY)
      error = driver.inject(:cuInit, error: 803) { assert_raises(Cumo::CUDA::RuntimeError) { CumoPool.allocate(1) } }
      assert_match(/unsupported display driver/, error.message)
      assert_equal :cuda, CumoPool.backend
    RUBY
  end

  def test_a_driver_that_is_not_a_library_is_an_error
    with_library { assert_match(/unusable.*libcuda/, refusal(env: _1)) }
  end

  def test_a_driver_that_lacks_a_needed_function_names_it
    with_library("int cuInit(void) { return 0; }") { assert_match(/lacks cuDriverGetVersion/, refusal(env: _1)) }
  end

  def test_a_card_without_concurrent_access_gets_no_hints
    assert_empty in_child(<<~RUBY, driver: :no_concurrent_access, cumo: true)
      [1, 100, MIB].each { assert_equal "\\1" * _1, cumo_array(_1).fill_bytes(1).to_binary }
      driver.call_counts.keys.grep(/Prefetch|Advise/)
    RUBY
  end

  def test_a_card_without_concurrent_access_is_never_oversubscribed
    in_child(<<~RUBY, driver: :no_concurrent_access, env: { CUMO_MEMORY_POOL_LIMIT: "20GiB" })
      kept = []
      assert_raises(Cumo::CUDA::OutOfMemoryError) { 20.times { kept << CumoPool.allocate(GIB) } }
      assert_equal 16 * GIB, driver.peak_bytes
    RUBY
  end

  def test_an_integrated_card_has_the_hosts_available_memory_in_one_budget
    in_child(<<~RUBY, env: { FAKE_CUDA_MODE: "integrated", FAKE_CUDA_DEVICES: 1 })
      driver.set_taken(16 * GIB - MIB) # the page cache
      kept = CumoPool.allocate(64 * MIB)
      share = CumoPool.card_memory[:free] * 6 / 10
      kept = CumoPool::Allocator.direct(:host).allocate(share)
      assert_raises(Cumo::CUDA::OutOfMemoryError) { CumoPool::Allocator.direct(:managed).allocate(share) }
      kept.free
      CumoPool::Allocator.direct(:managed).allocate(share).free
      CumoPool.limit = "100MiB"
      assert_raises(Cumo::CUDA::OutOfMemoryError) { CumoPool.allocate(200 * MIB) }
    RUBY
  end

  def test_a_warm_allocation_on_the_null_stream_is_one_driver_call
    assert_equal({ cuCtxGetId: 10 }, in_child(<<~RUBY))
      CumoPool.allocate(KIB).free
      driver.reset_calls
      10.times { CumoPool.allocate(KIB).free }
      driver.call_counts
    RUBY
  end

  def test_a_destroyed_context_is_not_taken_for_the_primary_one
    in_child(<<~RUBY)
      context = driver.create_context
      Thread.new { driver.destroy_context(context) }.join
      assert_match(/destroyed/, assert_raises(Cumo::CUDA::RuntimeError) { CumoPool.allocate(1) }.message)
      assert_equal 0, driver.live[:contexts]
    RUBY
  end

  def test_a_driver_that_registers_no_host_memory_works
    in_child(<<~RUBY)
      driver.inject(:cuMemHostRegister_v2, error: 801, for_good: true)
      context = driver.create_context
      buffer = CumoPool.allocate(2)
      assert_equal "ok", Thread.new { buffer.write("ok").read }.value
      driver.destroy_context(context)
      assert_match(/destroyed/, assert_raises(Cumo::CUDA::RuntimeError) { buffer.read }.message)
    RUBY
  end

  def test_a_cumo_that_cannot_be_attached_says_why_once_and_buffers_still_work
    in_child(<<~RUBY, cumo: { link: :static }, stderr: /\A.*linked statically.*\n\z/)
      assert_equal [false, false], [CumoPool.attached?, CumoPool.attached?]
      assert_equal ["ok", [0, 1]], [CumoPool.allocate(2).write("ok").read, Cumo::DFloat.new(2).seq.to_a]
    RUBY
  end

  def test_cumos_library_required_by_itself_is_attached_before_its_first_array
    in_child(<<~RUBY, cumo: true, features: ["cumo_pool"])
      require "cumo.so"; array = Cumo::NArray.allocate.send(:measure, KIB, KIB).allocate
      assert_equal [KIB, 0], [CumoPool.stats[:used_bytes], Cumo::StandIn.own_used_bytes]
    RUBY
  end

  def test_an_interrupt_cannot_leave_cumo_half_attached
    in_child(<<~RUBY, cumo: true, features: ["cumo"])
      main = Thread.current
      interrupter = TracePoint.new(:c_return) { Thread.new { main.raise(IOError) }.join if _1.method_id == :rebind }
      assert_raises(IOError) { interrupter.enable { require "cumo_pool" } }
      memory_pool.enable
      assert_equal [true, false], [CumoPool.attached?, Cumo::StandIn.own_pool_enabled?]
    RUBY
  end

  def test_a_second_free_by_cumo_does_not_reach_the_driver
    in_child(<<~RUBY, cumo: true)
      first, second = Array.new(2) { cumo_array(KIB).fill_bytes(7) }
      address = first.address
      assert_equal address, driver.allocation(address).address
      first.free
      free = Fiddle::Function.new(Fiddle::Handle::DEFAULT["cumo_cuda_runtime_free"], [Fiddle::TYPE_VOIDP],
                                  Fiddle::TYPE_VOID, need_gvl: true)
      assert_raises(Cumo::CUDA::RuntimeError) { free.call(address) }
      assert_equal [7], second.to_a.uniq
    RUBY
  end

  def test_two_requires_by_different_paths_give_one_pool
    Dir.mktmpdir do |folder|
      FileUtils.cp_r(LIB, "#{folder}/copy")
      File.symlink(LIB, "#{folder}/link")
      in_child(<<~RUBY, cumo: true)
        $VERBOSE = true
        before = cumo_array(KIB)
        %w[link copy].each { require "#{folder}/\#{_1}/cumo_pool" }
        load "cumo_pool.rb"
        after = cumo_array(KIB)
        assert_equal [true, 2 * KIB], [CumoPool.attached?, memory_pool.used_bytes]
        assert_equal 1, $LOADED_FEATURES.grep(/cumo_pool\\.so/).size
      RUBY
    end
  end

  private

  def refusal(**machine)
    in_child("assert_raises(Cumo::CUDA::RuntimeError) { CumoPool.allocate(1) }.message", **machine)
  end

  # Yields the environment in which libcuda is this source compiled, or else plain text.
  def with_library(source = nil)
    Dir.mktmpdir do |folder|
      File.write("#{folder}/#{source ? "driver.c" : "libcuda.so.1"}", source || ("not a library\n" * 10))
      TestSupport::Builds.library(folder, "libcuda.so.1", "#{folder}/driver.c") if source
      yield({ LD_LIBRARY_PATH: folder })
    end
  end
end
