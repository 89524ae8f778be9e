# frozen_string_literal: true

require_relative "../test_helper"

# The CumoPool module with no Cumo loaded: backends, buffers, statistics and exit.
class CumoPoolModuleTest < CumoPoolTest
  parallelize_me!

  def test_require_makes_no_cuda_call
    in_child(<<~RUBY)
      refute_match(/libcuda/, File.read("/proc/self/maps"))
      refute_predicate CumoPool, :attached?
      assert_equal 0, driver.calls
    RUBY
  end

  def test_the_backend_follows_the_machine_and_the_variable
    { [:fake, nil] => :cuda, [:fake, "auto"] => :cuda, [:fake, "cuda"] => :cuda, [:fake, "host"] => :host,
      [:none, nil] => :host }.each do |(driver, chosen), backend|
      assert_equal backend, in_child("CumoPool.allocate(1); CumoPool.backend",
                                     driver:, env: { CUMO_MEMORY_POOL_BACKEND: chosen })
    end
  end

  def test_the_host_backend_leaves_the_driver_alone_and_commits_lazily
    in_child(<<~RUBY, driver: :host)
      before = resident_bytes
      kept = CumoPool.allocate(GIB)
      assert_operator resident_bytes - before, :<, 64 * MIB
      assert_equal 0, driver.calls
    RUBY
  end

  def test_asking_for_cuda_with_no_driver_is_an_error
    in_child("assert_match(/libcuda|driver/, assert_raises(StandardError) { CumoPool.allocate(1) }.message)",
             driver: :none, env: { CUMO_MEMORY_POOL_BACKEND: "cuda" })
  end

  def test_an_unknown_backend_is_an_error_that_names_it
    in_child(<<~RUBY, features: [], env: { CUMO_MEMORY_POOL_BACKEND: "opencl" })
      assert_match(/opencl/, assert_raises(StandardError) { require "cumo_pool"; CumoPool.allocate(1) }.message)
    RUBY
  end

  def test_a_broken_driver_is_an_error_and_not_a_fall_back
    in_child(<<~RUBY)
      driver.inject(:cuInit, error: 803, for_good: true)
      assert_match(/803|mismatch/i, assert_raises(StandardError) { CumoPool.allocate(1) }.message)
    RUBY
  end

  def test_a_thread_keeps_its_context_or_gets_the_primary_one
    in_child(<<~RUBY)
      own = driver.create_context
      buffer = CumoPool.allocate(MIB)
      assert_equal driver.primary_context, Thread.new { CumoPool.allocate(MIB) && driver.current_context }.value
      other = driver.create_context(1)
      buffer.write("x")
      buffer.free
      assert_equal [other, 2], [driver.current_context, driver.context_depth]
    RUBY
  end

  def test_a_block_freed_in_one_context_is_not_handed_to_another_unordered
    in_child(<<~RUBY)
      first = driver.create_context
      buffer = CumoPool.allocate(KIB)
      driver.fill(buffer.address, KIB, "a".ord)
      buffer.free
      driver.create_context
      fresh = CumoPool.allocate(KIB)
      fresh.write("b" * KIB)
      driver.finish
      assert_equal "b" * KIB, fresh.read
    RUBY
  end

  { cuda: { driver: :fake }, host: { driver: :host },
    unpooled: { env: { CUMO_MEMORY_POOL: "OFF" } } }.each do |name, options|
    define_method("test_a_#{name}_buffer_holds_what_was_written") do
      in_child(<<~'RUBY', **options)
        buffer = CumoPool.allocate(10)
        assert_equal 10, buffer.size
        assert_equal 0, buffer.address % 512
        buffer.write("0123456789")
        buffer.write("é\0", 2)
        assert_equal "01é\x0056789".b, buffer.read
        assert_equal Encoding::BINARY, buffer.read.encoding
        assert_equal ["789", "56", ""], [buffer.read(7), buffer.read(5, 2), buffer.read(10)]
      RUBY
    end

    define_method("test_a_#{name}_buffer_refuses_access_out_of_range") do
      in_child(<<~RUBY, **options)
        buffer = CumoPool.allocate(4)
        buffer.write("abcd")
        [[:write, "abcde"], [:write, "x", 4], [:write, "x", 2**64 - 1], [:read, 5], [:read, 1, 4],
         [:read, 2**63, 2**63]].each do |call|
          assert_match(/4/, assert_raises(IndexError, call.inspect) { buffer.send(*call) }.message)
        end
        [[:write, "x", -1], [:read, -1], [:read, 0, -1], [:read, 2**70]].each do |call|
          assert_raises(IndexError, ArgumentError, call.inspect) { buffer.send(*call) }
        end
        [[:write, 5], [:write, "x", 1.5], [:read, "0"]].each do |call|
          assert_raises(TypeError, call.inspect) { buffer.send(*call) }
        end
        assert_equal "abcd", buffer.read
      RUBY
    end

    define_method("test_a_freed_#{name}_buffer_cannot_touch_its_successor") do
      in_child(<<~RUBY, **options)
        buffer = CumoPool.allocate(KIB)
        refute_predicate buffer, :freed?
        buffer.free
        assert_predicate buffer, :freed?
        successor = CumoPool.allocate(KIB)
        successor.write("next")
        before = counters
        buffer.free
        assert_match(/free/, assert_raises(CumoPool::FreedError) { buffer.write("oops") }.message)
        assert_raises(CumoPool::FreedError) { buffer.read }
        assert_equal [before, "next"], [counters, successor.read(0, 4)]
      RUBY
    end

    define_method("test_the_gc_frees_#{name}_buffers") do
      in_child(<<~RUBY, **options)
        garbage { 10.times { CumoPool.allocate(MIB) } }
        GC.start
        assert_equal 0, memory_pool.used_bytes
        memory_pool.free_all_blocks
        assert_equal 0, driver.live[:allocations]
      RUBY
    end

    define_method("test_exit_is_silent_with_live_#{name}_buffers") do
      assert_equal 3, in_child(<<~RUBY, **options)
        $kept = [1, KIB, 100 * MIB].map { CumoPool.allocate(_1) }
        Thread.new { loop { CumoPool.allocate(MIB) } }
        sleep 0.01
        $kept.size
      RUBY
    end
  end

  def test_a_bad_size_is_named_and_changes_nothing
    in_child(<<~RUBY)
      CumoPool.allocate(KIB).free
      before = CumoPool.stats
      assert_match(/-1|negative/, assert_raises(ArgumentError) { CumoPool.allocate(-1) }.message)
      [1.5, 2.0, "8", nil].each do |size|
        assert_match(/Integer/, assert_raises(TypeError, size.inspect) { CumoPool.allocate(size) }.message)
      end
      assert_raises(TypeError, ArgumentError) { CumoPool.allocate(8, stream: "fast") }
      assert_equal before, CumoPool.stats
    RUBY
  end

  def test_a_copy_of_a_buffer_cannot_free_it_twice
    in_child(<<~RUBY)
      buffer = CumoPool.allocate(KIB)
      %i[dup clone].each { |copy| assert_raises(TypeError, NoMethodError) { buffer.send(copy) } }
      assert_equal KIB, memory_pool.used_bytes
    RUBY
  end

  def test_a_write_to_a_recycled_block_follows_the_kernels_still_queued_on_it
    in_child(<<~RUBY)
      input, output = Array.new(2) { CumoPool.allocate(KIB) }
      input.write("o" * KIB)
      driver.slow_copy(output.address, address = input.address, KIB)
      input.free
      recycled = CumoPool.allocate(KIB)
      assert_equal address, recycled.address
      recycled.write("n" * KIB)
      assert_equal ["o" * KIB, "n" * KIB], [output.read, recycled.read]
    RUBY
  end

  def test_stats_follow_allocations_and_peaks_can_be_reset
    in_child(<<~RUBY)
      kept = CumoPool.allocate(MIB)
      CumoPool.allocate(100 * MIB).free
      stats = CumoPool.stats
      assert_equal [MIB, 100 * MIB, 101 * MIB, 2], stats.values_at(:used_bytes, :free_bytes, :peak_used_bytes, :allocations)
      assert_equal [driver.held_bytes, driver.peak_bytes, driver.calls(:cuMemAllocManaged)],
                   stats.values_at(:reserved_bytes, :peak_reserved_bytes, :driver_allocations)
      assert_kind_of Float, stats[:collection_seconds]
      stats.values_at(:minor_collections, :major_collections).each { assert_kind_of Integer, _1 }

      memory_pool.free_all_blocks
      CumoPool.reset_peaks
      assert_equal [MIB, driver.held_bytes], CumoPool.stats.values_at(:peak_used_bytes, :peak_reserved_bytes)
    RUBY
  end
end
