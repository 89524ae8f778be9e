# frozen_string_literal: true

require_relative "../test_helper"

# Forks, exits and destroyed contexts.
class ProcessTest < CumoPoolTest
  parallelize_me!

  # The child runs its finalizers and static destructors, as a worker does. Its errors reach stderr.
  FORKED = <<~RUBY.lines.map(&:strip).join("; ")
    def forked(&work)
    child = Process.detach(fork(&work))
    Process.kill(:KILL, child.pid) unless child.join(60)
    assert_predicate child.value, :success?
    end
  RUBY

  def test_a_fork_before_first_use_works_in_both_processes
    in_child(<<~RUBY, cumo: true, features: ["cumo_pool"])
      #{FORKED}; CumoPool.limit = "64MiB"
      work = lambda do
        require "cumo"
        assert_equal [true, 64 * MIB], [CumoPool.attached?, CumoPool.limit]
        assert_equal "ok", CumoPool.allocate(2).write("ok").read
        50.times { cumo_array(8 * MIB) }
      end
      2.times { forked(&work) }
      work.call
    RUBY
  end

  def test_after_first_use_a_child_is_refused_and_frees_nothing
    in_child(<<~RUBY, cumo: true, features: ["cumo"])
      #{FORKED}; early = cumo_array(KIB)
      ["cumo_pool", "#{__dir__}/c_table"].each { require _1 }
      pool, stream = CumoPool::Pool.new(kind: :pinned), CumoPool::Stream.new
      tree = CumoPool::Allocator.tree(pool, max_bytes: MIB, threshold: 0.5)
      array, buffers = Cumo::DFloat.new(4).seq, [CumoPool, pool, tree].map { _1.allocate(4, stream:).write("mine") }
      buffers.each { _1.record(stream).use_on(stream) }
      forked do
        driver.reset_calls
        [-> { cumo_array(KIB) }, -> { CumoPool.allocate(1) }, -> { pool.allocate(1) }, -> { tree.allocate(1) },
         -> { CumoPool::Pool.new(kind: :device) }, -> { CumoPool::Stream.new }, -> { stream.synchronize },
         -> { buffers[0].read }, -> { buffers[1].resize(9) }, -> { buffers[2].zero }, -> { pool.close },
         -> { pool.stats }, -> { Robustness::CTable.new.call(:malloc, 1, 1) },
         -> { memory_pool.free_all_blocks }, -> { memory_pool.used_bytes }].each do |use|
          assert_match(/forked child/, assert_raises(Cumo::CUDA::RuntimeError, use.inspect, &use).message)
        end
        [early, array, buffers[0]].each(&:free)
        buffers = pool = tree = stream = nil
        GC.start
        assert_equal 0, driver.calls
        assert_equal "host", CumoPool::Pool.new(kind: :host).allocate(4).write("host").read
      end
      assert_equal [[0, 1, 2, 3], ["mine"] * 3], [array.to_a, buffers.map(&:read)]
    RUBY
  end

  def test_a_child_that_loads_the_gem_after_its_parent_loaded_cumo_is_told_why
    in_child(<<~RUBY, cumo: true, features: ["cumo"], stderr: /\A.*stays on its own pool.*forked.*\n\z/)
      #{FORKED}; forked do
        require "cumo_pool"
        assert_match(/forked/, assert_raises(Cumo::CUDA::RuntimeError) { CumoPool.allocate(1) }.message)
      end
    RUBY
  end

  def test_on_the_host_backend_a_child_has_its_own_copy_and_a_fresh_pool
    in_child(<<~RUBY, driver: :host)
      #{FORKED}; buffer = CumoPool.allocate(6).write("parent")
      forked do
        assert_equal ["parent", 0], [buffer.read, CumoPool.stats[:used_bytes]]
        buffer.write("child!").free
        forked { assert_equal "deep", CumoPool.allocate(4).write("deep").read }
      end
      assert_equal "parent", buffer.read
    RUBY
  end

  def test_a_child_inherits_no_lock_from_a_thread_that_waits_in_the_driver
    in_child(<<~RUBY)
      #{FORKED}; pool = CumoPool::Pool.new(kind: :device)
      buffer = CumoPool.allocate(KIB)
      pool.allocate(KIB).free
      waiters = driver.stall do
        driver.fill(buffer.address, KIB, 1)
        threads = [-> { buffer.read }, -> { buffer.read }, -> { pool.free_all_blocks }].map { Thread.new(&_1) }
        sleep 0.01 until driver.calls(:cuStreamSynchronize) >= 2
        forked do
          [-> { buffer.read }, -> { pool.allocate(MIB) }].each { assert_raises(Cumo::CUDA::RuntimeError, &_1) }
          buffer.free
        end
        threads
      end
      waiters.each(&:join)
    RUBY
  end

  { "the end of the script" => "", "exit" => "exit",
    "a signal" => "Process.kill(:TERM, $$); sleep" }.each do |how, last|
    define_method("test_leaving_by_#{how.tr(" ", "_")}_is_silent_with_live_blocks_and_running_threads") do
      result = run_ruby(<<~RUBY, cumo: { flavour: :newest }, features: %W[cumo cumo_pool #{__dir__}/program.rb])
        $programs = Array.new(3) { Robustness::Program.new(_1, calm: 100) }
        $programs.each { |program| Thread.new { program.run(1 << 30) }.abort_on_exception = true }
        sleep 0.01 until $programs.all? { _1.operations > 500 }
        #{last}
      RUBY
      assert_equal "", result.stderr
      assert_equal how == "a signal" ? [nil, 15] : [0, nil], [result.status.exitstatus, result.status.termsig]
    end
  end

  %i[fake cuda11].each do |version|
    define_method("test_a_context_that_gets_a_dead_ones_handle_gets_none_of_its_blocks_on_#{version}") do
      in_child(<<~RUBY, driver: version, stderr: /\A(cumo_pool: failed to free.*destroyed\n)*\z/)
        context = driver.create_context
        stream = CumoPool::Stream.new
        stale = CumoPool.allocate(KIB).record(stream).use_on(stream)
        CumoPool.allocate(KIB).free
        driver.destroy_context(context)
        assert_equal context, driver.create_context
        fresh = CumoPool.allocate(KIB).write("new")
        [-> { stale.read }, -> { stale.wait }, -> { stream.synchronize }].each do |use|
          assert_match(/destroyed/, assert_raises(Cumo::CUDA::RuntimeError, &use).message)
        end
        stream.close
        stale.free
        assert_equal "new", fresh.read(0, 3)
        check_invariants
      RUBY
    end

    define_method("test_a_reset_device_is_started_again_on_#{version}") do
      in_child(<<~RUBY, driver: version)
        stale = CumoPool.allocate(KIB)
        driver.call(:cuDevicePrimaryCtxReset_v2, 0)
        assert_equal "new", CumoPool.allocate(KIB).write("new").read(0, 3)
        assert_match(/destroyed/, assert_raises(Cumo::CUDA::RuntimeError) { stale.read }.message)
      RUBY
    end
  end

  def test_the_driver_is_never_shown_a_destroyed_handle
    in_child(<<~RUBY)
      context = driver.create_context
      stale = CumoPool.allocate(KIB)
      driver.destroy_context(context)
      driver.reset_calls
      assert_raises(Cumo::CUDA::RuntimeError) { stale.read }
      assert_equal %i[cuCtxGetCurrent cuPointerGetAttribute], driver.call_counts.keys.sort
    RUBY
  end

  def test_a_destroyed_context_that_is_still_current_is_reported
    in_child(<<~RUBY, cumo: true)
      context, array = driver.current_context, cumo_array(KIB)
      Thread.new { driver.destroy_context(context) }.join
      assert_match(/destroyed/, assert_raises(Cumo::CUDA::RuntimeError) { cumo_array(KIB) }.message)
      array.free
      Cumo::CUDA::Runtime.cudaSetDevice(0)
      assert_equal [0, 1], Cumo::DFloat.new(2).seq.to_a
    RUBY
  end
end
