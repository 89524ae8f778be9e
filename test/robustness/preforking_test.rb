# frozen_string_literal: true

require_relative "../test_helper"

# A server's master reads and configures the pool, and then forks the workers that load Cumo.
class PreforkingTest < CumoPoolTest
  parallelize_me!

  MASTER = { cumo: true, features: ["cumo_pool"] }.freeze
  WORKER = "def worker(&) = assert_predicate(Process.wait2(fork(&)).last, :success?); "

  {
    stats: "assert_equal [0], CumoPool.stats.values.map(&:to_i).uniq",
    counters: "assert_equal [0], counters.values.uniq",
    free_all_blocks: "memory_pool.free_all_blocks",
    trim: "assert_equal 0, CumoPool.trim",
    summary: "assert_match(/device 0: not used yet.*limit +unknown/m, CumoPool.summary)",
    a_limit_in_bytes: "CumoPool.limit = GIB; assert_equal GIB, CumoPool.limit; assert_match(/1 GiB/, CumoPool.summary)",
    a_share: 'CumoPool.limit = "25%"',
    set_limit: "CumoPool.set_limit(GIB, device: 0)"
  }.each do |name, call|
    define_method("test_#{name}_starts_no_cuda") do
      in_child(WORKER + <<~RUBY, **MASTER)
        #{call}
        assert_equal 0, driver.calls(:cuInit)
        worker do
          require "cumo"
          assert_equal [true, MIB], [CumoPool.attached?, cumo_array(MIB) && memory_pool.used_bytes]
        end
      RUBY
    end
  end

  { backend: ":cuda", limit: "15.5 * GIB", card_memory: "{ free: 16 * GIB, total: 16 * GIB }" }.each do |getter, answer|
    define_method("test_#{getter}_asks_the_card_and_a_later_worker_is_told_why_it_cannot") do
      in_child(WORKER + <<~RUBY)
        assert_equal(#{answer}, CumoPool.#{getter})
        worker { assert_match(/forked child/, assert_raises(Cumo::CUDA::RuntimeError) { CumoPool.allocate(1) }.message) }
      RUBY
    end
  end

  def test_workers_keep_the_limits_of_single_devices
    in_child(WORKER + <<~RUBY, **MASTER)
      CumoPool.set_limit(MIB, device: 0)
      CumoPool.limit = GIB
      [3, 2].each { CumoPool.set_limit(_1 * GIB, device: 1) }
      worker do
        require "cumo"
        assert_equal [GIB, 2 * GIB], [0, 1].map { Cumo::CUDA::Runtime.cudaSetDevice(_1) || CumoPool.limit }
      end
    RUBY
  end

  def test_a_process_in_which_another_library_started_cuda_gets_its_current_devices_limit
    in_child(<<~RUBY)
      CumoPool.limit = GIB
      CumoPool.set_limit(2 * GIB, device: 1)
      driver.use_device(1)
      assert_equal 2 * GIB, CumoPool.limit
    RUBY
  end

  def test_a_worker_whose_master_allocated_is_told_of_the_fork_when_cumo_fails_to_load
    in_child(WORKER + <<~RUBY, **MASTER)
      CumoPool.allocate(1)
      worker do
        assert_equal "other", assert_raises(RuntimeError) { raise "other" }.message
        assert_match(/cuInit gave 3.*forked child/m, assert_raises(StandardError) { require "cumo" }.message)
      end
    RUBY
  end
end
