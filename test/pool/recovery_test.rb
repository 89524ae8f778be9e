# frozen_string_literal: true

require_relative "../test_helper"

# After running out of memory, a plain rescue is enough.
class RecoveryTest < CumoPoolTest
  parallelize_me!

  # Each makes twelve arrays that are all live at the end.
  BUILDS = [
    "Array.new(12) { cumo_array(bytes) }", "(1..12).map { cumo_array(bytes) }", "12.times.map { cumo_array(bytes) }",
    "(1..12).inject([]) { |all, _| all << cumo_array(bytes) }",
    "(1..12).inject([]) { |all, _| all + [cumo_array(bytes)] }",
    "all = []; 12.times { all << cumo_array(bytes) }; all",
    "all = []; all << cumo_array(bytes) while all.size < 12; all",
    "(1..12).each_with_object({}) { |key, all| all[key] = cumo_array(bytes) }",
    "(1..12).to_h { [_1, CumoPool.allocate(bytes)] }",
    "(1..3).flat_map { (1..4).map { cumo_array(bytes) } }"
  ].freeze

  # Each is the body of a method that serves one request.
  RESCUES = {
    plain: "build(bytes).size",
    ensure: "[1].each { begin; build(bytes).size; ensure; $requests += 1; end }",
    nested_ensure: "[1].map { build(bytes).then { |all| [2].each { " \
                   "begin; [all, cumo_array(bytes / 64)]; ensure; $requests += 1; end } } }",
    held_above_ensure: "(1..2).map { begin; build(bytes / 2); ensure; $requests += 1; end }",
    reraise: "(1..2).map { begin; build(bytes / 2); rescue => e; $requests += 1; raise; end }",
    thread: "Thread.new { Thread.current.report_on_exception = false; build(bytes).size }.value",
    mutex: "Mutex.new.synchronize { build(bytes).size }",
    scope: "CumoPool.scope { build(bytes).size }",
    limit: "CumoPool.with_limit(8 * GIB) { build(bytes).size }"
  }.freeze

  PLACES = { main: "work.call", thread: "Thread.new(&work).value", fiber: "Fiber.new(&work).resume" }.freeze

  RESCUES.to_a.product(PLACES.to_a) do |(name, request), (place, run)|
    define_method("test_#{name}_on_a_#{place}") do
      refused = in_child(<<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "4GiB" })
        $requests, $VERBOSE = 0, nil
        def serve(bytes) = begin; #{request}; true; rescue CumoPool::OutOfMemoryError; false; end
        #{BUILDS}.reject do |build|
          instance_eval("def build(bytes) = (\#{build})")
          work = proc { [300, 360, 500].all? { |large| !serve((large + 50) * MIB) && Array.new(4) { serve(96 * MIB) }.all? } }
          #{run}
        end
      RUBY
      assert_empty refused
    end
  end

  # Ruby gives a new thread or fiber the stack of one that has ended.
  { threads: "Thread.new(&work).value", fibers: "Fiber.new(&work).resume" }.each do |name, run|
    define_method("test_new_#{name}_keep_no_try_of_earlier_ones") do
      in_child(<<~RUBY, env: { CUMO_MEMORY_POOL_LIMIT: "4GiB" })
        Thread.report_on_exception = false
        def apart(&work) = #{run}
        def build(bytes) = (1..12).to_h { [_1, CumoPool.allocate(bytes)] }
        def serve(bytes) = begin; apart { build(bytes).size }; rescue CumoPool::OutOfMemoryError; nil; end
        rounds = Array.new(40) { apart { [350, 410, 550].all? { !serve(_1 * MIB) && Array.new(4) { serve(96 * MIB) }.all? } } }
        assert_equal 0, rounds.count(false)
      RUBY
    end
  end

  def test_fits_is_an_ordinary_block
    in_child(<<~RUBY, cumo: true, features: %w[monitor cumo cumo_pool])
      def deep(levels) = levels.zero? ? 0 : [levels].sum { deep(levels - 1) }
      monitor, fiber = Monitor.new, Fiber.current
      assert(CumoPool.fits? { deep(500) })
      assert(monitor.synchronize { CumoPool.fits? { monitor.synchronize { assert_same fiber, Fiber.current } } })
      assert_equal :thrown, catch(:out) { CumoPool.fits? { throw :out, :thrown } }
    RUBY
  end

  %i[tested newest].product(%i[sort sort_index median]) do |flavour, method|
    define_method("test_a_refused_#{method}_keeps_nothing_on_the_#{flavour}_cumo") do
      in_child(<<~RUBY, cumo: { flavour: }, env: { CUMO_MEMORY_POOL_LIMIT: "1GiB" })
        input, small = cumo_array(224 * MIB), cumo_array(MIB)
        3.times { assert_raises(Cumo::CUDA::OutOfMemoryError) { input.#{method} } && garbage { small.#{method} } }
        GC.start
        assert_equal 225 * MIB, memory_pool.used_bytes
        check_invariants
      RUBY
    end
  end

  def test_a_refusal_leaves_a_lasting_workspace_and_a_views_indices
    in_child(<<~RUBY, cumo: { flavour: :newest }, env: { CUMO_MEMORY_POOL_LIMIT: "1GiB" })
      input, view = cumo_array(224 * MIB), cumo_array(MIB).index_view
      Cumo::StandIn.solve
      assert_raises(Cumo::CUDA::OutOfMemoryError) { input.sort }
      GC.start
      assert_equal (224 + 1 + 8 + 32) * MIB + 512, memory_pool.used_bytes
    RUBY
  end

  def test_the_error_names_the_largest_cause_first
    in_child(<<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "1GiB" })
      kept = Array.new(9) { cumo_array(102 * MIB) }
      error = assert_raises(Cumo::CUDA::OutOfMemoryError) { cumo_array(200 * MIB) }
      assert_match(/bytes\\): live data holds 918 MiB of the limit of 1 GiB.*Drop or free/, error.message)
    RUBY
  end
end
