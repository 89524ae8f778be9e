# frozen_string_literal: true

require_relative "gpu_helper"

class AutoOnGpuTest < GpuTest
  def test_it_waits_for_a_real_cumo_and_then_raises_its_errors
    in_child(<<~RUBY, cumo: true, features: ["cumo_pool/auto"], env: { CUMO_MEMORY_POOL_LIMIT: "64MiB" })
      assert_nil defined?(::Cumo)
      require "cumo/narray"
      kept = Cumo::DFloat.new(1024).seq
      assert_equal [8 * KIB, 8 * KIB], [CumoPool.stats[:used_bytes], memory_pool.used_bytes]
      assert_equal 1024 * 1023, (kept * 2).sum.extract_cpu
      error = assert_raises(CumoPool::OutOfMemoryError) { cumo_array(128 * MIB) }
      assert_instance_of Cumo::CUDA::OutOfMemoryError, error
    RUBY
  end
end
