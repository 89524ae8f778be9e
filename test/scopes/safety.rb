# frozen_string_literal: true

require_relative "checking"
require_relative "guide"
require_relative "rules"
require_relative "sharing"
require_relative "state"

# Scopes beside the GC, threads, Ractors and the rest of the gem, for the stand-in and for a real Cumo alike.
module ScopeSafety
  include GuideChecks
  include ScopeChecking
  include ScopeRules
  include ScopeSharing
  include ScopeState

  def test_a_long_scope_holds_no_more_than_none
    code = "600.times { cumo_array(4 * MIB) }; [CumoPool.stats[:peak_used_bytes], GC.stat(:major_gc_count), GC.count]"
    [{}, { CUMO_MEMORY_POOL_GC: "off" }].each do |env|
      (plain, majors), (scoped, scoped_majors, all) = [code, "CumoPool.scope { #{code} }"].map { with_cumo(_1, env:) }
      assert_operator scoped, :<=, [plain * 2, 256 * MIB].max
      # Left to itself, Ruby makes a few major collections while it raises its limits, more or fewer by chance.
      assert_operator scoped_majors, :<=, env.empty? ? majors + 2 : all / 4
    end
  end

  def test_a_minor_collection_takes_what_was_dropped_inside
    with_cumo(<<~RUBY)
      CumoPool.scope do
        4.times { GC.start }
        200.times { [fresh, fresh[0..1], CumoPool.allocate(KIB)] }
        GC.start(full_mark: false)
        assert_operator memory_pool.used_bytes, :<, 20 * KIB
      end
    RUBY
  end

  def test_a_scope_may_end_in_any_phase_of_a_collection
    with_cumo(<<~RUBY)
      ballast = Array.new(100_000) { +"" }
      phases = [true, false].product([true, false]).flat_map do |full_mark, immediate_mark|
        Array.new(5) do
          made = []
          spared, phase = CumoPool.scope do
            300.times { |index| [fresh[0..1].freeze, fresh, CumoPool.allocate(8)].then { made << _1[1] if index % 50 == 0 } }
            result = fresh
            GC.start(full_mark:, immediate_mark:, immediate_sweep: false)
            [result, GC.latest_gc_info(:state)]
          end
          assert_equal [[:freed], NUMBERS], [states(made).uniq, spared.to_a]
          phase
        end
      end
      assert_empty %i[marking sweeping] - phases
      GC.start
      GC.verify_internal_consistency
      assert_operator memory_pool.used_bytes, :<, 20 * KIB
    RUBY
  end

  def test_what_a_lazy_sweep_has_yet_to_reach_goes_with_its_scope_too
    with_cumo(<<~RUBY)
      # A lazy sweep pauses once it has found some thousands of free slots.
      ballast = Array.new(200_000) { +"" }
      (0...ballast.size).step(2) { ballast[_1] = nil }
      5.times do
        CumoPool.scope do
          300.times { [fresh.view, CumoPool.allocate(8)] }
          GC.start(immediate_sweep: false)
        end
        assert_equal [0, :sweeping], [memory_pool.used_bytes, GC.latest_gc_info(:state)]
      end
      GC.start
      check_invariants
    RUBY
  end

  def test_members_and_fibers_may_move
    with_cumo(<<~RUBY)
      made = []
      fiber = [Fiber.new { CumoPool.scope { 2.times { Fiber.yield(made << fresh) } } }]
      fiber.first.resume
      spared = CumoPool.scope do
        pairs = Array.new(200) { [fresh, CumoPool.allocate(8), fresh[0..1], fresh].first(3) }
        made.concat(pairs.pop(100).flatten(1))
        compact
        fiber.first.resume
        pairs
      end
      compact
      fiber.first.resume
      assert_equal [[:freed], [:live]], [states(made).uniq, states(spared).uniq]
    RUBY
  end

  def test_scopes_survive_a_collection_at_every_chance
    with_cumo(<<~RUBY)
      x, made = fresh, []
      GC.auto_compact = true
      GC.stress = true
      y = CumoPool.scope { made << fresh and CumoPool.scope { [fresh, CumoPool.allocate(8), fresh[1..2]].last } }
      GC.stress = false
      assert_equal [[1, 2], [:freed]], [y.to_a, states(made)]
    RUBY
  end

  def test_an_abandoned_fibers_scope_frees_nothing_and_passes_to_no_new_fiber
    with_cumo(<<~RUBY)
      made = []
      garbage do
        50.times { Enumerator.new { |out| CumoPool.scope { CumoPool.scope { out << made.push(fresh) } } }.next }
      end
      GC.start
      100.times { Fiber.new { made << fresh << CumoPool.scope { fresh } }.resume }
      assert_equal [:live], states(made).uniq
    RUBY
  end

  def test_threads_free_only_their_own
    with_cumo(<<~RUBY)
      threads = Array.new(4) do |number|
        Thread.new do
          (1..100).inject(fresh) do |sum, _|
            CumoPool.scope { (sum + number).tap { Thread.pass } + 1 }.tap { sum.free }
          end.then { [_1.to_a, _1] }
        end
      end
      assert_equal (1..4).map { |step| NUMBERS.map { _1 + 100 * step } }, threads.map { _1.value.first }
      assert_equal 4 * KIB, memory_pool.used_bytes
    RUBY
  end

  def test_no_interrupt_is_lost_and_none_leaves_a_scope_open
    with_cumo(<<~RUBY, features: ["timeout", *scope_features])
      8.times do
        assert_raises(Timeout::Error) do
          Timeout.timeout(0.001) { 20_000.times { CumoPool.scope { Array.new(100) { cumo_array(8) }.size } } }
        end
      end
      made = [fresh]
      CumoPool.scope { made.push(fresh).size }
      assert_equal %i[live freed], states(made)
      check_invariants
    RUBY
  end

  def test_ractors_scope_and_collect_at_once
    with_cumo(<<~RUBY)
      Warning[:experimental] = false
      ractors = Array.new(3) do |number|
        Ractor.new(number) do |step|
          (1..300).inject(fresh) do |sum, turn|
            CumoPool.scope do
              20.times { Cumo::UInt8.new(8).allocate }
              GC.start(full_mark: false, immediate_sweep: false) if turn % 10 == 0
              { sum: (sum + step).view }
            end[:sum]
          end.to_a
        end
      end
      assert_equal (0..2).map { |step| NUMBERS.map { _1 + 300 * step } }, ractors.map { ractor_value(_1) }
    RUBY
  end

  def test_the_copy_sent_to_a_ractor_is_the_receivers
    with_cumo(<<~RUBY)
      Warning[:experimental] = false
      Cumo::CUDA::Runtime.cudaSetDevice(0) # the context that the other thread will wait for
      ractor = CumoPool.scope do
        Ractor.new(fresh) { |given| [given, Ractor.receive, Ractor.receive].first(2).map(&:to_a) }.send(fresh)
      end
      assert_equal [NUMBERS] * 2, ractor_value(ractor.send(:ended))
    RUBY
  end

  def test_each_array_goes_back_to_the_allocator_that_gave_it
    with_cumo(<<~RUBY)
      pool = CumoPool::Pool.new(kind: :managed, limit: "64MiB")
      CumoPool.scope { [fresh, CumoPool.with_allocator(pool) { [fresh, CumoPool.allocate(8)] }].size }
      CumoPool.with_allocator(pool) { CumoPool.scope { fresh.size } }
      assert_equal [0, 0], [pool.stats[:used_bytes], memory_pool.used_bytes]
      pool.close
    RUBY
  end

  def test_it_works_with_the_pool_off
    with_cumo(<<~RUBY, env: { CUMO_MEMORY_POOL: "OFF" })
      made = []
      result = CumoPool.scope { made.push(fresh).first + 1 }
      assert_equal [false, [:freed], NUMBERS.map { _1 + 1 }], [memory_pool.enabled?, states(made), result.to_a]
    RUBY
  end

  def test_it_works_on_a_cumo_that_kept_its_own_pool
    with_cumo(<<~RUBY, env: { CUMO_MEMORY_POOL_BACKEND: "host" }, stderr: /\A.*stays on its own pool.*\n\z/)
      made = []
      result = CumoPool.scope { made.push(fresh).first + 1 }
      assert_equal [false, [:freed], KIB], [CumoPool.attached?, states(made), memory_pool.used_bytes]
      assert_equal NUMBERS.map { _1 + 1 }, result.to_a
    RUBY
  end

  def test_exactly_the_unreachable_are_freed_in_random_graphs
    seeds = ENV.key?("SCOPE_SEED") ? [Integer(ENV["SCOPE_SEED"])] : [*1..40, Minitest.seed]
    freed, live = with_cumo("#{seeds}.map { ScopeModel.new(_1).run }.transpose.map(&:sum)",
                            features: [*scope_features, "#{__dir__}/model.rb"], cumo: { flavour: :newest })
    assert_operator [freed, live].min, :>, 5 * (seeds.size - 1)
  end
end
