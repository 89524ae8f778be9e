# frozen_string_literal: true

require_relative "gpu_helper"

# The gem under a real Cumo on a real card.
class CumoOnGpuTest < GpuTest
  { before: %w[cumo cumo_pool], after: %w[cumo_pool cumo] }.each do |order, features|
    define_method("test_arrays_come_from_the_pool_when_cumo_loads_#{order}_the_gem") do
      in_child(<<~RUBY, cumo: true, features:)
        assert_equal [true, :cuda], [CumoPool.attached?, CumoPool.backend]
        context = driver.current_context
        used, allocations = CumoPool.stats.values_at(:used_bytes, :allocations)
        $kept = Cumo::DFloat.new(1024).seq
        assert_equal [used + 8 * KIB, allocations + 1], [memory_pool.used_bytes, CumoPool.stats[:allocations]]
        assert_equal 1024 * 1023, ($kept * 2).sum.extract_cpu
        assert_equal context, driver.current_context
        assert_equal 1024 * 1025 / 2, Thread.new { (Cumo::DFloat.new(1024).seq + 1).sum.extract_cpu }.value
        check_invariants
      RUBY
    end
  end

  def test_each_array_goes_back_to_whoever_gave_it
    in_child(<<~RUBY, cumo: true, features: ["cumo"])
      early = Cumo::DFloat.new(1024).seq
      require "cumo_pool"
      pooled = Cumo::DFloat.new(1024).seq
      memory_pool.disable
      unpooled = Cumo::DFloat.new(1024).seq
      assert_equal [true, 8 * KIB], [CumoPool.attached?, memory_pool.used_bytes]
      [early, pooled, unpooled].each { assert_equal (0...1024).to_a, _1.to_a }
      pooled.free
      memory_pool.enable
      [early, unpooled].each(&:free)
      memory_pool.free_all_blocks
      assert_equal [0, 0], [memory_pool.total_bytes, CumoPool.stats[:reserved_bytes]]
    RUBY
  end

  def test_the_counters_tell_live_from_cached
    in_child(<<~RUBY, cumo: true)
      read = -> { [memory_pool.used_bytes, memory_pool.total_bytes].map { _1.fdiv(MIB) } }
      kept = cumo_array(16 * MIB)
      GC.disable
      garbage { 2.times { cumo_array(16 * MIB) } }
      assert_equal [48, 48], read.call
      GC.enable
      GC.start
      assert_equal [16, 48], read.call
      memory_pool.free_all_blocks
      assert_equal [16, 16], read.call
    RUBY
  end

  def test_garbage_fits_a_small_limit_and_live_data_beyond_it_raises
    in_child(<<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "256MiB" })
      100.times { cumo_array(16 * MIB) }
      kept = []
      assert_raises(Cumo::CUDA::OutOfMemoryError) { 17.times { kept << cumo_array(16 * MIB) } }
      kept.each(&:free)
      assert_equal [0, 2, 4], (Cumo::DFloat.new(3).seq * 2).to_a
      assert_operator CumoPool.stats[:peak_reserved_bytes], :<=, 256 * MIB
    RUBY
  end

  def test_a_recycled_block_is_not_overwritten_under_a_running_kernel
    in_child(<<~RUBY, cumo: true)
      count = 4 * MIB
      twos, sevens = [2, 7].map { [_1].pack("f") * count }
      refills = [-> { Cumo::SFloat.from_binary(sevens) }, -> { CumoPool.allocate(4 * count).tap { _1.write(sevens) } }]
      corrupt = refills.map do |refill|
        30.times.count do
          input = Cumo::SFloat.new(count).fill(1)
          output = input + 1
          input.free
          recycled = refill.call
          (output.to_binary != twos).tap { [output, recycled].each(&:free) }
        end
      end
      assert_equal [0, 0], corrupt
    RUBY
  end

  # Cumo's kernels may finish before the host gets there. This one is slow enough never to.
  def test_a_write_to_a_recycled_block_waits_for_a_slow_kernel
    in_child(<<~RUBY)
      input, output = Array.new(2) { CumoPool.allocate(MIB) }
      input.write("o" * MIB)
      driver.slow_copy(output.address, address = input.address, MIB)
      input.free
      recycled = CumoPool.allocate(MIB)
      assert_equal address, recycled.address
      recycled.write("n" * MIB)
      assert_equal [MIB, MIB], [output.read.count("o"), recycled.read.count("n")]
    RUBY
  end

  def test_scalars_read_on_the_host_beside_hot_arrays_are_right
    in_child(<<~RUBY, cumo: true)
      hot = Cumo::DFloat.new(128).seq
      sums = Array.new(1000) { (hot += 1).sum.extract_cpu }
      assert_equal (1..1000).map { 8128 + 128 * _1 }, sums
    RUBY
  end
end
