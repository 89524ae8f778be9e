# frozen_string_literal: true

require_relative "../test_helper"

# No collection that buys nothing, and no change to Ruby's own settings.
class CollectionsTest < CumoPoolTest
  parallelize_me!

  COUNT = <<~RUBY.gsub("\n", "; ")
    def counts = GC.stat.values_at(:minor_gc_count, :major_gc_count) + CumoPool.stats.values_at(:minor_collections, :major_collections)
    def counted = counts.then { |before| yield; counts.zip(before).map { |now, earlier| now - earlier } }
  RUBY

  { hashes: "{ key: _1 }", strings: "_1.to_s", objects: "Object.new", arrays: "[_1] * 30" }.each do |shape, make|
    define_method("test_a_full_heap_of_#{shape}_brings_few_major_collections") do
      in_child(COUNT + <<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_GARBAGE: "256MiB" })
        heap = Array.new(200_000) { #{make} }
        4.times { GC.start }
        heap << nil.then { #{make} } while GC.stat(:heap_live_slots) < GC.stat(:heap_available_slots) * 0.85
        minors, majors = counted { 8000.times { cumo_array(4 * MIB) } }
        assert_operator minors, :>, 100
        assert_operator majors, :<=, 6
      RUBY
    end
  end

  [0, 3000, 6000, 10_000, 15_000, 30_000].each do |objects|
    define_method("test_a_small_heap_with_#{objects}_more_objects_brings_few_major_collections") do
      in_child(COUNT + <<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_GARBAGE: "64MiB" })
        heap = Array.new(#{objects}) { +"" }
        4.times { GC.start }
        heap << +"" while GC.stat(:heap_live_slots) < GC.stat(:heap_available_slots) * 0.88
        minors, majors = counted { 4000.times { cumo_array(4 * MIB) } }
        assert_operator majors, :<=, minors / 50
      RUBY
    end
  end

  # A major collection costs several minor ones, so it counts as four.
  %w[32MiB 64MiB 128MiB].each do |limit|
    define_method("test_a_garbage_limit_of_#{limit}_brings_no_more_collections_than_ruby_has") do
      code = COUNT + <<~RUBY
        signal, filter = Array.new(2) { cumo_array(16 * MIB) }
        transform = ->(*) { cumo_array(32 * MIB) }
        step = -> { cumo_array(16 * MIB).tap { transform.call(transform.call(transform.call(signal), transform.call(filter))) } }
        minors, majors = counted { 500.times { signal = step.call } }
        minors + 4 * majors
      RUBY
      ours, rubys = [{ CUMO_MEMORY_POOL_GARBAGE: limit }, { CUMO_MEMORY_POOL_GC: "off" }].map do |env|
        in_child(code, cumo: true, env:)
      end
      assert_operator ours, :<=, rubys
    end
  end

  def test_a_program_that_waits_for_the_card_holds_little_more_than_under_rubys_pacing
    code = <<~RUBY
      30.times { Array.new(2) { cumo_array(16 * MIB) } && Cumo::CUDA::Runtime.cudaDeviceSynchronize }
      memory_pool.total_bytes
    RUBY
    ours, rubys = %w[on off].map do |pacing|
      in_child(code, cumo: true, env: { CUMO_MEMORY_POOL_GC: pacing, STAND_IN_BUSY_MICROSECONDS: 30_000 })
    end
    assert_operator ours, :<=, rubys + (32 * MIB)
  end

  [%w[cumo cumo_pool], %w[cumo_pool cumo]].each do |features|
    define_method("test_yjit_compiles_calls_to_c_after_loading_#{features.join("_and_")}") do
      skip "this Ruby has no YJIT with statistics" unless defined?(RubyVM::YJIT) && RUBY_VERSION >= "3.3"
      in_child(<<~RUBY, cumo: true, features:, env: { RUBYOPT: "--yjit --yjit-stats=quiet" })
        def work = [1, 2].sum
        2000.times { CumoPool.scope { cumo_array(MIB) } && work }
        stats = RubyVM::YJIT.runtime_stats
        assert_equal [true, 0], [stats[:compiled_iseq_count].positive?, stats.fetch(:send_cfunc_tracing)]
      RUBY
    end
  end

  def test_collections_beside_another_thread_stay_minor_and_are_counted_as_they_ran
    in_child(COUNT + <<~RUBY, cumo: true, env: { RUBY_GC_MALLOC_LIMIT_MAX: 128 * MIB })
      Thread.new { sleep }
      limit = GC.stat(:malloc_increase_bytes_limit)
      minors, majors, *ours = counted { 2000.times { cumo_array(16 * MIB) } }
      assert_operator minors, :>, 100
      assert_operator majors, :<=, 4
      assert_in_delta minors, ours.first, 4
      assert_in_delta majors, ours.last, 1
      assert_operator GC.stat(:malloc_increase_bytes_limit), :<, 4 * limit
    RUBY
  end

  def test_no_major_collection_where_the_program_forbids_them_unless_memory_runs_out
    skip "GC.config came with Ruby 3.4" unless GC.respond_to?(:config)
    in_child(COUNT + <<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "8GiB" })
      GC.config(rgengc_allow_full_mark: false)
      kept = []
      assert_equal [0, 0], counted { 200.times { kept << cumo_array(32 * MIB) } }.values_at(1, 3)
      kept.clear
      assert_equal 6 * GIB, cumo_array(6 * GIB).size
    RUBY
  end

  # Ruby runs finalizers on one Ractor at a time, so only the limit bounds the garbage while that one is descheduled.
  def test_ractors_leave_the_gc_enabled_and_their_garbage_within_a_small_limit
    in_child(<<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "1GiB" })
      Warning[:experimental] = false
      ractors = Array.new(4) { Ractor.new { 5000.times { Cumo::UInt8.new(4 << 20).allocate } } }
      ractors.each { _1.respond_to?(:value) ? _1.value : _1.take }
      refute GC.enable, "the GC was left disabled"
      assert_equal [20_000, 0], CumoPool.stats.values_at(:allocations, :out_of_memory_errors)
    RUBY
  end

  def test_with_ractors_the_setting_is_honoured_and_never_written
    in_child(<<~RUBY, cumo: true, env: spy("gc_switch_spy"), stderr: /\Aswitched\n(switched\n)*ractors\n\z/)
      Warning[:experimental] = false
      500.times { cumo_array(MIB) }
      Ractor.new { nil }
      warn "ractors"
      1000.times { cumo_array(4 * MIB) }
      assert_operator driver.peak_bytes, :<, GIB
      GC.disable
      before = GC.count
      100.times { cumo_array(4 * MIB) }
      assert_equal before, GC.count
    RUBY
  end

  def test_a_gc_without_the_usual_statistics_is_paced_by_full_collections
    in_child(<<~RUBY, cumo: true, env: spy("gc_without_statistics"))
      2000.times { cumo_array(MIB) }
      assert_operator driver.peak_bytes, :<, 256 * MIB
      assert_equal [0, true], CumoPool.stats.then { [_1[:minor_collections], _1[:major_collections].positive?] }
    RUBY
  end

  private

  def spy(name)
    builds = TestSupport::Builds
    source = File.join(__dir__, "../support/#{name}.c")
    folder = builds.once(name) { builds.library(_1, "spy.so", source, "-ldl") }
    { LD_PRELOAD: File.join(folder, "spy.so") }
  end
end
