# frozen_string_literal: true

require_relative "../test_helper"

# The pool holds no more than the program needs. How segments are cut is tested in the core's tests/memory_held.rs.
class MemoryHeldTest < CumoPoolTest
  parallelize_me!

  # The deadline only ends a test that would otherwise hang.
  EVENTUALLY = "def eventually = 6000.times.any? { yield || (sleep(0.01) && false) }; "
  JOB = "#{EVENTUALLY}def job = Array.new(192) { CumoPool.allocate(32 * MIB) }.each(&:free); ".freeze

  { arrays: ["cumo_array", { cumo: true }], buffers: ["CumoPool.allocate", {}] }.each do |subject, (take, options)|
    { "2.3 * live" => nil, "(1.2 * live) + (256 * MIB)" => "208MiB" }.each do |bound, garbage|
      define_method("test_#{subject}_that_die_old_stay_within_their_bound_under_#{garbage || "no"}_garbage_limit") do
        in_child(<<~RUBY, env: { CUMO_MEMORY_POOL_GARBAGE: garbage, FAKE_CUDA_CAPACITY_MIB: 80 << 10 }, **options)
          weights, tape, live = Array.new(128) { #{take}(32 * MIB) }, [], 229 * 32 * MIB
          20.times do
            100.times { #{take}(32 * MIB) and tape << #{take}(32 * MIB) }
            100.times { tape.pop }
          end
          assert_operator driver.peak_bytes, :<=, #{bound}
          assert_operator CumoPool.stats[:major_collections], :<, 100
        RUBY
      end
    end

    define_method("test_#{subject}_made_while_the_gc_is_off_go_once_it_is_on") do
      in_child(<<~RUBY, **options)
        50.times do
          GC.disable
          100.times { #{take}(4 * MIB) }
          GC.enable
          2000.times { "x" * 1000 }
        end
        assert_operator driver.peak_bytes, :<=, GIB
      RUBY
    end

    define_method("test_expressions_on_large_#{subject}_bring_few_major_collections") do
      in_child(<<~RUBY, **options)
        def operate(*) = #{take}(64 * MIB)
        a, b, c, total = Array.new(4) { operate }
        200.times do
          y = operate(operate(a, b), c)
          total = operate(total, operate(operate(operate(y, a), operate(y, b)), c))
        end
        assert_operator CumoPool.stats[:major_collections], :<, 50
      RUBY
    end

    define_method("test_a_slow_program_holds_few_dead_#{subject}") do
      peak = in_child("130.times { #{take}(MIB) and sleep(0.15) }; driver.peak_bytes", **options)
      assert_operator peak, :<=, 96 * MIB
    end
  end

  [[256, 2], [512, 1], [64, 1]].each do |large, small|
    define_method("test_on_a_large_card_survivors_of_#{small}_mib_do_not_pin_segments_of_#{large}") do
      in_child(<<~RUBY, env: { FAKE_CUDA_CAPACITY_MIB: 80 << 10 })
        count = 3072 / #{large}
        Array.new(count) { CumoPool.allocate(#{large} * MIB) }.each(&:free)
        large, kept = Array.new(count) { [#{large - small}, #{small}].map { CumoPool.allocate(_1 * MIB) } }.transpose
        large.each(&:free)
        CumoPool.trim
        assert_operator driver.held_bytes, :<=, (9 * kept.sum(&:size)) + (3072 * MIB / 3)
      RUBY
    end
  end

  def test_the_garbage_limit_caps_what_builds_up
    code = "2000.times { cumo_array(MIB) }; [CumoPool.garbage_limit, driver.peak_bytes <= 32 * MIB]"
    assert_equal [nil, false], in_child(code, cumo: true)
    assert_equal [16 * MIB, true], in_child(code, cumo: true, env: { CUMO_MEMORY_POOL_GARBAGE: "16MiB" })
    assert_equal [16 * MIB, true], in_child("CumoPool.garbage_limit = '16MiB'; #{code}", cumo: true)
  end

  def test_an_unreadable_garbage_limit_is_named_and_changes_nothing
    in_child(<<~RUBY, env: { CUMO_MEMORY_POOL_GARBAGE: "64MiB" })
      { "lots" => /lots/, "50%" => /not a share/, -1 => /negative/ }.each do |limit, cause|
        assert_match cause, assert_raises(ArgumentError) { CumoPool.garbage_limit = limit }.message
      end
      assert_raises(TypeError) { CumoPool.garbage_limit = 1.5 }
      assert_equal 64 * MIB, CumoPool.garbage_limit
      CumoPool.garbage_limit = nil
      assert_nil CumoPool.garbage_limit
    RUBY
  end

  def test_unreadable_variables_are_named
    { CUMO_MEMORY_POOL_GARBAGE: %w[lots 10%], CUMO_MEMORY_POOL_IDLE: %w[soon -1 NaN 1,5] }.each do |name, values|
      values.each do |value|
        code = 'assert_raises(ArgumentError) { require "cumo_pool" }.message'
        message = in_child(code, features: [], env: { name => value })
        assert_match(/\A#{name}: /, message)
      end
    end
  end

  def test_another_pools_unused_bytes_count_as_room
    in_child(<<~RUBY, env: { CUMO_MEMORY_POOL_LIMIT: "1GiB" })
      pool = CumoPool::Pool.new(kind: :device, initial_size: GIB)
      2000.times { pool.allocate(MIB) }
      assert_operator CumoPool.stats[:minor_collections], :<=, 2000 / 32
    RUBY
  end

  def test_a_limit_that_forces_costly_collections_is_named_once
    in_child(<<~RUBY, env: { CUMO_MEMORY_POOL_LIMIT: "256MiB" }, stderr: /\Acumo_pool: .*limit of 256 MiB.*\n\z/)
      strings = Array.new(1_000_000) { "string \#{_1}" }
      kept = Array.new(15) { CumoPool.allocate(16 * MIB) }
      2000.times { CumoPool.allocate(MIB) }
      assert_operator CumoPool.stats[:major_collections], :<=, 10
    RUBY
  end

  def test_the_idle_time_takes_the_words_for_on_and_off
    { "on" => 10, "TRUE" => 10, "yes" => 10, "Off" => nil, "2.5" => 2.5 }.each do |word, seconds|
      env = { CUMO_MEMORY_POOL_IDLE: word }
      assert_equal [seconds], in_child("[CumoPool.const_get(:Native).idle_seconds]", env:)
    end
  end

  def test_a_sleeping_process_gives_its_memory_back_without_a_ruby_thread
    in_child(JOB + <<~RUBY, env: { CUMO_MEMORY_POOL_IDLE: "0.1" })
      kept = CumoPool.allocate(KIB).tap { _1.write("kept") }
      job
      assert_equal [Thread.main], Thread.list
      assert(eventually { driver.held_bytes <= 256 * MIB })
      assert_equal "kept", kept.read(0, 4)
      check_invariants
    RUBY
  end

  def test_tiny_work_does_not_keep_a_finished_jobs_memory
    in_child("#{JOB}job; assert(eventually { CumoPool.allocate(MIB).free || driver.held_bytes <= 256 * MIB })",
             env: { CUMO_MEMORY_POOL_IDLE: "0.1" })
  end

  def test_a_forked_child_gives_back_its_own_memory
    in_child(JOB + <<~RUBY, driver: :host, env: { CUMO_MEMORY_POOL_IDLE: "0.1", CUMO_MEMORY_POOL_LIMIT: "1TiB" })
      job
      child = fork do
        job
        exit(eventually { CumoPool.stats[:reserved_bytes] <= 256 * MIB })
      end
      assert_predicate Process.wait2(child).last, :success?
      assert(eventually { CumoPool.stats[:reserved_bytes] <= 256 * MIB })
    RUBY
  end

  def test_the_idle_thread_starts_only_where_it_has_work
    # A new thread is listed at once, but names itself a little later.
    started = "def tasks = Dir.children('/proc/self/task'); def started = tasks.then { yield and tasks - _1 }.size; "
    unwanted = { CUMO_MEMORY_POOL_IDLE: "off", CUMO_MEMORY_POOL_GC: "off" }
    assert_equal 0, in_child("#{started}started { CumoPool.allocate(256 * MIB) }")
    assert_equal 1, in_child("#{started}started { CumoPool.allocate(257 * MIB) }")
    assert_equal 0, in_child("#{started}started { CumoPool.allocate(GIB) }", env: unwanted)
  end

  def test_returning_idle_memory_behind_a_long_kernel_stalls_no_allocation
    in_child(JOB + <<~RUBY, env: { CUMO_MEMORY_POOL_IDLE: "0.1" }, timeout: 60)
      stream = driver.create_stream(blocking: true)
      driver.fill(driver.allocate(KIB), KIB, 1, stream:)
      driver.stall(stream) do
        job
        assert(eventually { driver.calls(:cuEventQuery).positive? })
        [KIB, 64 * KIB, MIB].each { CumoPool.allocate(_1).free }
      end
      assert(eventually { driver.held_bytes <= (256 * MIB) + KIB }) # The kernel's own KiB is not the pool's.
    RUBY
  end

  def test_trim_collects_and_returns_what_it_released
    in_child(<<~RUBY, cumo: true)
      pool = CumoPool::Pool.new(kind: :device)
      cache = CumoPool::Allocator.tree(CumoPool::Allocator.direct(:device), max_bytes: GIB, threshold: 0.5)
      GC.disable
      kept = cumo_array(32 * MIB)
      garbage { [cumo_array(32 * MIB), pool.allocate(64 * MIB), cache.allocate(128 * MIB)] }
      assert_equal [224 * MIB, 32 * MIB, 0], [CumoPool.trim, driver.held_bytes, CumoPool.trim]
    RUBY
  end

  def test_trim_before_the_first_use_opens_no_driver
    assert_equal [0, 0], in_child("[CumoPool.trim, driver.calls]")
  end
end
