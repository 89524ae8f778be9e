# frozen_string_literal: true

require_relative "../test_helper"
require_relative "extension"

class CApiTest < CumoPoolTest
  EXAMPLE = File.join(TestSupport::Builds::ROOT, "examples/samples")

  def test_the_example_builds_with_mkmf_and_runs_with_or_without_a_gpu
    Dir.mktmpdir do |folder|
      [[RbConfig.ruby, "-I", LIB, File.join(EXAMPLE, "extconf.rb")], %w[make CC=cc]].each do |command|
        result = run_command(*command, chdir: folder)
        assert_predicate result.status, :success?, result.stdout + result.stderr
      end
      %i[fake none].each do |driver|
        in_child(<<~RUBY, driver:, features: [File.join(folder, "samples")])
          samples = (1..100_000).reduce(Samples.new, :<<)
          assert_equal [100_000, 5_000_050_000], [samples.size, samples.sum]
          assert_equal :managed, driver.allocation(samples.address).kind if CumoPool.backend == :cuda
        RUBY
      end
    end
  end

  def test_the_header_is_plain_c_without_ruby
    result = run_command("cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-xc",
                         "-DCUMO_POOL_NO_RUBY", File.join(CumoPool.include_dir, "cumo_pool.h"))
    assert_predicate result.status, :success?, result.stderr
  end

  def test_an_extension_loads_before_or_after_the_gem_and_cumo
    [TestSupport::Extension.probe, "cumo_pool", "cumo"].permutation do |features|
      in_child(<<~RUBY, cumo: true, features:)
        Probe.malloc(Probe::DEFAULT, 1000)
        assert_equal [true, KIB, Probe::API_VERSION], [CumoPool.attached?, memory_pool.used_bytes, Probe::TABLE_VERSION]
      RUBY
    end
  end

  def test_an_extension_for_a_later_version_fails_to_load
    assert_match(/version 3 of the C API/, assert_raises(LoadError) { CumoPool.send(:c_api, 3) }.message)
  end

  def test_null_is_the_threads_own_stream_in_a_file_built_with_per_thread_streams
    source = "#define CUDA_API_PER_THREAD_DEFAULT_STREAM\n#{File.read(File.join(__dir__, "probe.c"))}"
    in_child(<<~RUBY, features: [TestSupport::Extension.build("probe", source)])
      pool, own_stream = Probe.start(Probe::DEVICE, 0, 0, 0), 2
      [-> { Probe.malloc(pool, KIB) }, -> { Probe.calloc(pool, 1, KIB) }, -> { Probe.realloc(pool, 0, KIB) },
       -> { Probe.allocate(pool, KIB, 0).first }, -> { Probe.realloc(pool, Probe.malloc(pool, 1), 64 * MIB) }].each do |take|
        block = take.call
        driver.fill(block, 4, "o".ord, stream: own_stream)
        size = Probe.find_block(pool, block).last
        Probe.free(pool, block)
        assert_equal block, Probe.allocate(pool, size, own_stream).first.tap { Probe.free(pool, _1) }
        other = Thread.new { Probe.malloc(pool, size).tap { driver.fill(_1, 4, "n".ord, stream: own_stream) } }.value
        driver.synchronize
        assert_equal "nnnn", driver.read(other, 4)
      end
      legacy = Probe.allocate(pool, KIB, 1).first.tap { Probe.free(pool, _1) }
      assert_equal legacy, Thread.new { Probe.allocate(pool, KIB, 1).first }.value
    RUBY
  end

  { DEFAULT: nil, MANAGED: :managed, DEVICE: :device, PINNED: :pinned, HOST: nil }.each do |name, kind|
    define_method("test_calloc_and_realloc_work_in_#{name.downcase}_memory") do
      probing(<<~RUBY)
        pool = #{name == :DEFAULT ? "DEFAULT" : "Probe.start(#{name}, 0, 0, 0)"}
        dirty = Probe.malloc(pool, 4 * KIB)
        #{"assert_equal #{kind.inspect}, driver.allocation(dirty).kind" if kind}
        driver.write(dirty, "d" * 4 * KIB)
        Probe.free(pool, dirty)
        block = Probe.calloc(pool, 4, KIB)
        assert_equal [dirty, "\\0" * 4 * KIB], [block, driver.read(block, 4 * KIB)]
        driver.write(block, "kept")
        assert_equal block, Probe.realloc(pool, block, 8 * KIB)
        assert_failed(:OUT_OF_MEMORY, /out of memory/) { Probe.realloc(pool, block, 2**60) }
        moved = Probe.realloc(pool, block, 64 * MIB)
        assert_equal ["kept", [0, 0]], [driver.read(moved, 4), Probe.find_block(pool, block)]
        assert_equal [0, [:OK, ""]], [Probe.realloc(pool, moved, 0), Probe.last]
        assert_equal [0, 0], Probe.find_block(pool, moved)
      RUBY
    end
  end

  def test_realloc_copies_after_the_work_on_the_blocks_stream
    probing(<<~RUBY)
      pool, stream = Probe.start(DEVICE, 0, 0, 0), driver.create_stream
      block, = Probe.allocate(pool, KIB, stream)
      driver.fill(block, KIB, "s".ord, stream:)
      driver.destroy_stream(stream)
      assert_equal "s" * KIB, driver.read(Probe.realloc(pool, block, 64 * MIB), KIB)
    RUBY
  end

  def test_sizes_are_reported_and_checked
    probing(<<~RUBY)
      empties = [Probe.malloc(DEFAULT, 0), Probe.calloc(DEFAULT, 0, 8), Probe.realloc(DEFAULT, 0, 0)]
      assert_equal [3, [:OK] * 3], [(empties - [0]).uniq.size, empties.map { Probe.deallocate(DEFAULT, _1, 0) }]
      [513, KIB].each do |claimed|
        block, size = Probe.allocate(DEFAULT, 513, 0)
        assert_equal [KIB, :BAD_ARGUMENT], [size, Probe.deallocate(DEFAULT, block, 512)]
        assert_equal :OK, Probe.deallocate(DEFAULT, block, claimed)
      end
      assert_equal [0, 0], Probe.allocate(DEFAULT, 2**64 - 8, 0)
      assert_failed(:BAD_ARGUMENT, /count \\* size overflows/) { Probe.calloc(DEFAULT, 2**33, 2**31) }
      assert_equal [[:BAD_ARGUMENT] * 4, 0], [Probe.with_null_outputs, memory_pool.used_bytes]
    RUBY
  end

  def test_an_interior_pointer_finds_its_own_block
    probing(<<~RUBY, cumo: true)
      [true, false].each do |enabled|
        enabled ? memory_pool.enable : memory_pool.disable
        array = cumo_array(KIB)
        [*Array.new(2) { Probe.malloc(DEFAULT, KIB) }, array.address].each do |block|
          [0, 1, KIB - 1].each { assert_equal [block, KIB], Probe.find_block(DEFAULT, block + _1) }
        end
      end
      assert_failed(:UNKNOWN_POINTER, /0x10 /) { Probe.find_block(DEFAULT, 16).first }
    RUBY
  end

  def test_a_stray_pointer_or_a_double_free_is_reported_and_harms_nothing
    probing(<<~RUBY, cumo: true)
      other = Probe.start(DEVICE, 0, 0, 0)
      array, buffer, live, dead = cumo_array(KIB), CumoPool.allocate(KIB), *Array.new(2) { Probe.malloc(DEFAULT, KIB) }
      assert_equal [:OK, :OK], [Probe.free(DEFAULT, dead), Probe.free(DEFAULT, 0)]
      [dead, live + 512, array.address, buffer.address, Probe.malloc(other, KIB), 16].each do |stray|
        assert_equal :UNKNOWN_POINTER, Probe.free(DEFAULT, stray)
        assert_failed(:UNKNOWN_POINTER, /unknown pointer or a double free/) { Probe.realloc(DEFAULT, stray, 2 * KIB) }
      end
      assert_equal 3 * KIB, memory_pool.used_bytes
    RUBY
  end

  def test_a_pool_has_its_sizes_and_streams_until_it_is_finalised
    probing(<<~RUBY)
      pool = Probe.start(DEVICE, 8 * MIB, 16 * MIB, 2)
      assert_equal 8 * MIB, driver.held_bytes
      assert_failed(:OUT_OF_MEMORY, /limit of 16/) { Probe.malloc(pool, 17 * MIB) }
      first, second, main = [0, 1, :main].map { Probe.stream(pool, _1) }
      assert_equal [[first, second, first], 3], [Array.new(3) { Probe.stream(pool, :next) }, [first, second, main].uniq.size]
      assert_failed(:BAD_ARGUMENT, /index 2/) { Probe.stream(pool, 2) }
      block, = Probe.allocate(pool, KIB, main)
      assert_equal [:IN_USE, :OK, :OK], [Probe.finalize(pool), Probe.free(pool, block), Probe.finalize(pool)]
      assert_equal [0, 0], driver.live.values_at(:allocations, :streams)
      refute_equal pool, Probe.start(DEVICE, 0, 0, 0)
      assert_equal [:UNKNOWN_POOL] * 3, [Probe.finalize(pool), Probe.free(pool, block), Probe.finalize(0)]
      assert_failed(:UNKNOWN_POOL, /finalised/) { Probe.malloc(pool, 1) }
    RUBY
  end

  def test_the_default_pool_has_only_the_null_stream_and_no_end
    probing(<<~RUBY)
      assert_equal [0, :OK], [Probe.stream(DEFAULT, :main), Probe.last.first]
      assert_failed(:BAD_ARGUMENT, /no streams/) { Probe.stream(DEFAULT, :next) }
      assert_equal :BAD_ARGUMENT, Probe.finalize(DEFAULT)
    RUBY
  end

  def test_a_failed_initialisation_leaves_nothing
    probing(<<~RUBY)
      [-1, 4].each { |kind| assert_failed(:BAD_ARGUMENT, /kind/) { Probe.start(kind, 0, 0, 1) } }
      assert_failed(:BAD_ARGUMENT, /initial_size/) { Probe.start(DEVICE, MIB, KIB, 1) }
      assert_failed(:BAD_ARGUMENT, /streams/) { Probe.start(DEVICE, 0, 0, GIB) }
      driver.inject(:cuStreamCreate, nth: 3)
      assert_failed(:DRIVER_ERROR, /cuStreamCreate/) { Probe.start(DEVICE, MIB, 0, 4) }
      assert_equal [0, 0], driver.live.values_at(:allocations, :streams)
    RUBY
    probing("assert_failed(:NO_DEVICE, /no GPU/) { Probe.start(PINNED, 0, 0, 0) }", driver: :none)
  end

  def test_native_threads_can_race_to_use_and_finalise_a_pool
    probing("5.times { assert_equal [0, 1], Probe.race(Probe.start(HOST, 0, 0, 0)) }", driver: :host)
  end

  def test_a_parents_pool_is_unknown_in_a_forked_child
    probing(<<~RUBY, driver: :host)
      pool = Probe.start(HOST, 0, 0, 0)
      child = fork do
        refute_equal 0, Probe.malloc(Probe.start(HOST, 0, 0, 0), 1)
        assert_failed(:UNKNOWN_POOL, /fork/) { Probe.malloc(pool, 1) }
      end
      assert_predicate Process.wait2(child).last, :success?
    RUBY
  end

  def test_it_works_after_ruby_has_ended
    code = "Probe.free_after_ruby(Probe.malloc(Probe::DEFAULT, 1))"
    result = run_ruby(code, features: [TestSupport::Extension.probe])
    assert_equal ["freed 1, refused 1\n", "", true], [result.stdout, result.stderr, result.status.success?]
  end

  def test_only_a_thread_with_the_gvl_collects_garbage_to_make_room
    short_of_memory(<<~RUBY)
      collections = GC.count
      assert_equal [:OUT_OF_MEMORY] * 2, [Probe.malloc_on_native_thread(40 * MIB), Probe.malloc_without_gvl(40 * MIB)]
      assert_equal [:OK, collections], [Probe.malloc_on_native_thread(MIB), GC.count]
      refute_equal 0, Probe.malloc(DEFAULT, 40 * MIB)
      assert_failed(:OUT_OF_MEMORY, /live data/) { Probe.malloc(DEFAULT, 40 * MIB) }
      refute Thread.pending_interrupt?
    RUBY
  end

  def test_handlers_run_for_a_c_caller_and_what_they_raise_arrives_after_its_answer
    probing(<<~RUBY, env: { CUMO_MEMORY_POOL_LIMIT: "64MiB" })
      cache = CumoPool.allocate(40 * MIB)
      CumoPool.on_out_of_memory { cache.free or raise IOError }
      assert_raises(IOError) { Probe.malloc(DEFAULT, 40 * MIB) and sleep 5 }
      assert_equal [true, 1], [cache.freed?, Probe.count_returns]
    RUBY
  end

  def test_the_retry_leaves_nothing_queued_where_the_program_holds_interrupts_back
    short_of_memory(<<~RUBY)
      Thread.handle_interrupt(Object => :never) do
        refute_equal 0, Probe.malloc(DEFAULT, 40 * MIB)
        refute Thread.pending_interrupt?
      end
    RUBY
  end

  # The finalizer runs in the middle of the retry.
  {
    raise: ["Thread.new { victim.raise(IOError) }.join", "IOError"],
    kill: ["Thread.new { victim.kill }.join", "NilClass"]
  }.each do |name, (interrupt, ending)|
    define_method("test_a_#{name}_during_the_retry_arrives_after_the_c_caller_has_its_answer") do
      short_of_memory(<<~RUBY)
        Thread.report_on_exception = false
        worker = Thread.new do
          victim = Thread.current
          garbage { ObjectSpace.define_finalizer(Object.new, proc { #{interrupt} }) }
          Probe.malloc(DEFAULT, 40 * MIB)
          :not_interrupted
        rescue IOError => e
          e
        end
        assert_equal [#{ending}, 1, 40 * MIB], [worker.value.class, Probe.count_returns, memory_pool.used_bytes]
      RUBY
    end
  end

  # The retry's first `raise` queues an exception of its own, which must never reach the program.
  { raise: "victim.raise(IOError)", timeout: "sleep 0.2" }.each do |name, interrupt|
    define_method("test_a_#{name}_just_as_the_retry_begins_arrives_alone") do
      short_of_memory(<<~RUBY)
        require "timeout"
        #{trace_of_the_retry(interrupt)}
        assert_raises(#{name == :raise ? "IOError" : "Timeout::Error"}) do
          Timeout.timeout(#{name == :raise ? "nil" : 0.1}) { trace.enable; Probe.malloc(DEFAULT, 40 * MIB); sleep }
        end
        trace.disable
        Thread.pass
        refute Thread.pending_interrupt?
      RUBY
    end
  end

  def test_a_kill_just_as_the_retry_begins_leaves_no_block_without_an_owner
    short_of_memory(<<~RUBY)
      worker = Thread.new do
        #{trace_of_the_retry("victim.kill")}
        trace.enable
        $address = Probe.malloc(DEFAULT, 40 * MIB)
      end
      assert_equal [nil, nil, 0], [worker.value, $address, memory_pool.used_bytes]
    RUBY
  end

  def test_no_timeout_is_lost_among_failing_requests
    probing(<<~RUBY, driver: :host)
      require "timeout"
      20.times do
        assert_raises(Timeout::Error) { Timeout.timeout(0.01) { 10_000.times { Probe.malloc(DEFAULT, 2**60) } } }
      end
    RUBY
  end

  private

  PRELUDE = <<~RUBY.tr("\n", ";")
    Object.include(Probe)
    def assert_failed(status, text) = assert_equal([0, status], [yield, Probe.last[0]]) && assert_match(text, Probe.last[1])
  RUBY

  def probing(code, cumo: nil, **machine)
    features = [*("cumo" if cumo), TestSupport::Extension.probe]
    in_child("#{PRELUDE}#{code}\ncheck_invariants", cumo:, features:, **machine)
  end

  # Code that makes a `trace`. Once enabled, it has another thread run `interrupt` as this one's retry begins.
  def trace_of_the_retry(interrupt) = <<~RUBY
    victim = Thread.current
    trace = TracePoint.new(:c_call) do |call|
      next unless call.method_id == :raise && Thread.current == victim

      trace.disable
      Thread.new { #{interrupt} }.join
    end
  RUBY

  # An uncollected array holds most of the limit.
  def short_of_memory(code)
    probing("GC.disable; garbage { cumo_array(40 * MIB) }; #{code}",
            cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "64MiB" })
  end
end
