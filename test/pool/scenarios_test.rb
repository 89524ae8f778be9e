# frozen_string_literal: true

require_relative "../test_helper"

# Faults that users of other GPU pools have reported, each cut down to a small case.
class ScenariosTest < CumoPoolTest
  parallelize_me!

  SUBJECTS = {
    arrays: ["def take(bytes) = cumo_array(bytes); ", { cumo: true }],
    buffers: ["def take(bytes) = CumoPool.allocate(bytes); ", {}],
    host_buffers: ["def take(bytes) = CumoPool.allocate(bytes); ", { driver: :host }]
  }.freeze

  # Defines one test per subject. In the code, `take` allocates that subject.
  def self.scenario(name, code, limit: nil)
    SUBJECTS.each do |subject, (take, options)|
      define_method("test_#{name}_with_#{subject}") do
        in_child(take + code, env: { CUMO_MEMORY_POOL_LIMIT: limit }, **options)
      end
    end
  end

  scenario :temporaries_cost_little_memory_and_few_collections, <<~RUBY
    kept = Array.new(5) { take(4 * MIB) }
    before = GC.count
    3000.times { take(4 * MIB) }
    assert_operator CumoPool.stats[:peak_reserved_bytes], :<=, 512 * MIB
    assert_operator GC.count - before, :<=, 100
  RUBY

  scenario :garbage_fits_the_limit_and_live_data_beyond_it_raises, <<~RUBY, limit: "2GiB"
    1000.times { take(40_000_000) }
    kept = []
    assert_raises(Cumo::CUDA::OutOfMemoryError) { 1000.times { kept << take(40_000_000) } }
    assert_operator kept.size, :>=, 48
    kept.clear
    1000.times { take(40_000_000) }
    assert_operator CumoPool.stats[:peak_reserved_bytes], :<=, 2 * GIB
  RUBY

  scenario :a_nearly_full_pool_beside_a_large_heap_does_not_thrash, <<~RUBY, limit: "1GiB"
    kept = Array.new(9) { take(100 * MIB) }
    heap = Array.new(2_000_000) { Object.new }
    before, majors = GC.count, CumoPool.stats[:major_collections]
    10_000.times { take(MIB) }
    assert_operator GC.count - before, :<=, 1000
    # Ruby turns one or two minor collections into major ones, as the new heap grows old.
    assert_operator CumoPool.stats[:major_collections] - majors, :<=, 2
  RUBY

  scenario :finalizers_may_use_the_pool_under_gc_stress, <<~RUBY, limit: "16MiB"
    live = []
    finalized = 0
    finalizer = proc do
      finalized += 1
      take(MIB).free
      live << take(4 * KIB)
      counters
    rescue Cumo::CUDA::OutOfMemoryError
      nil
    end
    GC.stress = true
    12.times do
      ObjectSpace.define_finalizer(take(3 * MIB), finalizer)
      live << take(4 * KIB)
    end
    GC.stress = false
    GC.start
    assert_operator finalized, :>=, 8
    live.map(&:address).sort.each_cons(2) { |low, high| assert_operator high - low, :>=, 4 * KIB }
    check_invariants
  RUBY

  def test_the_pool_collects_memory_that_nobody_reports_to_ruby
    in_child(<<~RUBY, cumo: true)
      50.times { Cumo::UInt8.new(80_000_000).allocate_unreported }
      assert_operator CumoPool.stats[:minor_collections], :>, 0
      assert_operator driver.peak_bytes, :<, 25 * 80_000_000
    RUBY
  end

  { "10_kib" => 10 * KIB, "16_mib" => 16 * MIB }.each do |name, bytes|
    scenario "a_block_of_#{name}_does_not_pin_a_large_segment", <<~RUBY, limit: "1.5GiB"
      take(GIB).free
      kept = take(#{bytes})
      assert_equal GIB, take(GIB).size
    RUBY
  end

  scenario :growing_sizes_do_not_pile_up, <<~RUBY
    (1..256).each { take(_1 * MIB).free }
    assert_operator CumoPool.stats[:peak_reserved_bytes], :<=, GIB
  RUBY

  scenario :zero_and_absurd_sizes_leave_the_cache_alone, <<~RUBY
    take(8 * KIB).free
    before = counters
    assert_equal 0, take(0).address
    [2**41, 2**64 - 8].each do |bytes|
      assert_includes assert_raises(Cumo::CUDA::OutOfMemoryError) { take(bytes) }.message, "out of memory to allocate"
    end
    assert_equal before, counters
    check_invariants
  RUBY

  scenario :the_counters_tell_live_from_cached, <<~RUBY
    read = -> { [memory_pool.used_bytes, memory_pool.total_bytes].map { _1.fdiv(MIB) } }
    kept = take(16 * MIB)
    GC.disable
    garbage { 2.times { take(16 * MIB) } }
    assert_equal [48, 48], read.call
    GC.enable
    GC.start
    assert_equal [16, 48], read.call
    memory_pool.free_all_blocks
    assert_equal [16, 16], read.call
  RUBY

  def test_each_block_goes_back_once_to_its_owner_whatever_the_state_by_then
    in_child(<<~RUBY, cumo: true, features: ["cumo"])
      states = [true, false].product([0, 1])
      enter = lambda do |(on, device)|
        on ? memory_pool.enable : memory_pool.disable
        Cumo::CUDA::Runtime.cudaSetDevice(device)
      end
      batch = -> { states.flat_map { |born| enter.call(born); states.map { [cumo_array(MIB), _1] } } }
      arrays = batch.call
      require "cumo_pool"
      arrays += batch.call
      assert_equal [8 * MIB, 4 * MIB], [Cumo::StandIn.own_used_bytes, memory_pool.used_bytes]

      arrays.each { |array, state| enter.call(state); array.free }
      assert_equal [0, 8 * MIB], [Cumo::StandIn.own_used_bytes, Cumo::StandIn.own_free_bytes]
      [0, 1].each do |device|
        enter.call([true, device])
        assert_equal [0, 4 * MIB], [memory_pool.used_bytes, memory_pool.free_bytes]
        memory_pool.free_all_blocks
      end
      assert_equal 0, driver.live[:allocations]
    RUBY
  end

  def test_the_gc_reports_failing_frees_and_never_raises
    in_child(<<~RUBY, cumo: true, stderr: /\A(.*failed to free device memory.*illegal.*\n){6}\z/i)
      GC.disable
      garbage do
        3.times { cumo_array(MIB) }
        memory_pool.disable
        3.times { [cumo_array(MIB), CumoPool.allocate(MIB)] }
      end
      driver.inject(:cuMemFree_v2, error: :illegal_address, for_good: true)
      GC.enable
      GC.start
      assert_equal 0, memory_pool.used_bytes
      assert_raises(Cumo::CUDA::RuntimeError) { memory_pool.free_all_blocks }
      check_invariants
    RUBY
  end

  def test_the_gc_says_nothing_when_the_driver_is_unloading
    in_child(<<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL: "OFF" })
      GC.disable
      garbage { [cumo_array(MIB), CumoPool.allocate(MIB)] }
      driver.unload
      driver.reset_calls
      GC.enable
      GC.start
      assert_operator driver.calls, :>, 0
    RUBY
  end

  # Cumo's own suite has this case. The frees can only fail, and must say so without raising.
  def test_the_gc_reports_frees_in_a_destroyed_context
    result = run_ruby(<<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL: "OFF" })
      GC.disable
      garbage { 3.times { cumo_array(MIB) } }
      driver.destroy_context(driver.current_context)
      GC.enable
      GC.start
      :survived
    RUBY
    assert_equal [:survived, true], [result.value, result.status.success?]
    assert_match(/failed to free device memory/, result.stderr)
  end
end
