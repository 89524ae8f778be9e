# frozen_string_literal: true

# What a scope frees and what it spares, for the stand-in and for a real Cumo alike.
module ScopeRules
  def test_temporaries_go_at_once_with_no_collection
    with_cumo(<<~RUBY)
      x = fresh
      GC.disable
      y = CumoPool.scope { ((x + 1) * 2) + x }
      assert_equal [2 * KIB, 0], [memory_pool.used_bytes, collections]
      assert_equal [NUMBERS, NUMBERS.map { 3 * _1 + 2 }], [x.to_a, y.to_a]
      CumoPool.scope { Array.new(1000) { fresh }.size }
      assert_equal 2 * KIB, memory_pool.used_bytes
      check_invariants
    RUBY
  end

  def test_a_loop_of_scopes_needs_no_collection_and_little_memory
    with_cumo(<<~RUBY)
      200.times { CumoPool.scope { Array.new(4) { cumo_array(4 * MIB) }.size } }
      assert_equal [0, 16 * MIB], [collections, CumoPool.stats[:peak_used_bytes]]
    RUBY
  end

  def test_buffers_are_freed_and_spared_like_arrays
    with_cumo(<<~RUBY)
      pool = CumoPool::Pool.new(kind: :device)
      early, escaped = pool.allocate(KIB), nil
      result = CumoPool.scope do
        early.resize(2 * KIB)
        pool.allocate(KIB).free
        escaped = [pool.allocate(KIB), CumoPool.allocate(KIB), pool.allocate_pitched(8, 8)]
        { data: pool.allocate(KIB).write("kept") }
      end
      assert_equal [%i[freed freed freed live], "kept"], [states(escaped, early), result[:data].read(0, 4)]
      assert_equal [3 * KIB, 0], [pool.stats[:used_bytes], memory_pool.used_bytes]
    RUBY
  end

  def test_an_earlier_array_first_filled_inside_is_not_the_scopes
    with_cumo(<<~RUBY)
      lazy = Cumo::DFloat.new(128)
      assert_equal 0, memory_pool.used_bytes
      CumoPool.scope { lazy.store(fresh).then { nil } }
      assert_equal [NUMBERS, KIB], [lazy.to_a, memory_pool.used_bytes]
    RUBY
  end

  def test_other_fibers_and_threads_make_nothing_for_it
    with_cumo(<<~RUBY)
      made = []
      CumoPool.scope { made.push(Fiber.new { fresh }.resume, Thread.new { fresh }.value, fresh).size }
      assert_equal %i[live live freed], states(made)
    RUBY
  end

  def test_fibers_can_leave_their_scopes_in_any_order
    with_cumo(<<~RUBY)
      made = []
      first, second = Array.new(2) { Fiber.new { CumoPool.scope { 2.times { Fiber.yield(made << fresh) } } } }
      [first, second, first, second, first].each(&:resume)
      # Reading the second fiber's arrays from here would spare them.
      assert_equal [%i[freed freed], 2 * KIB], [states(made.values_at(0, 2)), memory_pool.used_bytes]
      second.resume
      assert_equal %i[freed] * 4, states(made)
    RUBY
  end

  def test_the_result_spares_all_that_it_reaches
    with_cumo(<<~RUBY)
      require "set"
      holding = ->(holder, item) { holder.tap { _1.instance_variable_set(:@held, item) } }
      holders = [
        ->(it) { it }, ->(it) { [[1, it]] }, ->(it) { { key: it } }, ->(it) { {}.compare_by_identity.tap { _1[it] = 1 } },
        ->(it) { Hash.new(it) }, ->(it) { Struct.new(:a, :b).new(1, it) }, ->(it) { Set.new.compare_by_identity << it },
        ->(it) { [it].tap { _1 << _1 } }, ->(it) { (1..100_000).inject(it) { |inner, _| [inner] } },
        ->(it) { Class.new(BasicObject) { def initialize(held) = @held = held }.new(it) },
        *[Object.new, [], {}, +"text", Struct.new(:a).new, IOError.new, Time.now, fresh].map { holding.curry[_1] },
        *(->(it) { Data.define(:a).new(it) } if RUBY_VERSION >= "3.2")
      ]
      lost = holders.each_index.select do |index|
        array = nil
        CumoPool.scope { holders[index].call(array = fresh) }
        freed?(array)
      end
      assert_empty lost
    RUBY
  end

  def test_the_walk_enters_no_class_module_or_proc_and_calls_no_method
    with_cumo(<<~RUBY)
      made = []
      hostile = Class.new(Array) { %i[each hash == instance_variables to_a].each { undef_method _1 } }
      CumoPool.scope do
        made.concat(Array.new(6) { fresh })
        type, mixin = [Class.new, Module.new].zip(made).each { |it, held| it.instance_variable_set(:@held, held) }.map(&:first)
        closure = made[2].then { |held| -> { held } }
        sliced = (Array.new(100) << made[3])[0, 99]
        [type, type.new, mixin, closure, Hash.new { made[4] }, sliced, hostile[made[5]]]
      end
      assert_equal %i[freed freed freed freed freed live], states(made)
    RUBY
  end

  def test_roots_spare_what_they_reach_when_the_block_ends
    with_cumo(<<~RUBY)
      model, state, replaced = Struct.new(:weights).new(fresh), {}, nil
      CumoPool.scope(keep: [model, state]) do
        replaced = model.weights += 1
        model.weights += 1
        state[:momentum] = fresh
        nil
      end
      CumoPool.scope(keep: state) { state.store(:step, fresh).then { nil } }
      assert_equal %i[freed live live live], states(replaced, model.weights, state.values)
      assert_equal NUMBERS.map { _1 + 2 }, model.weights.to_a
    RUBY
  end

  def test_a_view_spares_its_base_and_falls_with_it
    with_cumo(<<~RUBY)
      early, escaped = fresh, nil
      view = CumoPool.scope do
        escaped = [fresh[1..2], early[1..2]]
        fresh[2..9][1..3]
      end
      assert_equal [[3, 4, 5], %i[freed live], 2 * KIB], [view.to_a, states(escaped), memory_pool.used_bytes]
    RUBY
  end

  def test_spared_arrays_pass_to_the_enclosing_scope
    with_cumo(<<~RUBY)
      made = []
      CumoPool.scope do
        outer = fresh
        made << outer << CumoPool.scope { CumoPool.scope { [outer, fresh] }.last }
        CumoPool.scope(keep: made) { made.push(fresh).size }
        CumoPool.scope { outer[0..1].size }
        assert_equal %i[live] * 3, states(made)
      end
      assert_equal %i[freed] * 3, states(made)
    RUBY
  end

  def test_keep_takes_what_it_reaches_out_of_every_scope
    with_cumo(<<~RUBY)
      table = later = nil
      garbage do
        CumoPool.scope do
          outer = fresh
          CumoPool.scope do
            table = { outer:, inner: fresh, view: fresh[0..3] }
            assert_same table, CumoPool.keep(table)
            table[:later] = fresh
            nil
          end
        end
        assert_equal %i[live live live freed], states(table.values)
        table = nil
      end
      GC.start
      assert_equal [0, 7], [memory_pool.used_bytes, CumoPool.keep(7)]
    RUBY
  end

  def test_frozen_things_are_left_to_the_gc_with_what_they_need
    with_cumo(<<~RUBY)
      garbage do
        made = []
        CumoPool.scope do
          CumoPool.scope { made.push(fresh.freeze, fresh[0..3].freeze, CumoPool.allocate(KIB).freeze).size }
        end
        assert_equal [%i[live] * 3, 3 * KIB], [states(made), memory_pool.used_bytes]
      end
      GC.start
      assert_equal 0, memory_pool.used_bytes
    RUBY
  end

  def test_leaving_early_frees_nothing
    with_cumo(<<~RUBY)
      def returning(made) = CumoPool.scope { return made.push(fresh).size }
      garbage do
        made, error = [], IOError.new
        CumoPool.scope do
          assert_same error, assert_raises(IOError) { CumoPool.scope { made << fresh and raise error } }
          assert_equal :broke, CumoPool.scope { made << fresh and break :broke }
          assert_equal 3, returning(made)
          assert_equal :thrown, catch(:out) { CumoPool.scope { made << fresh and throw :out, :thrown } }
          Thread.new { CumoPool.scope { made << fresh and Thread.current.kill } }.join
          CumoPool.scope { made << fresh and next }
          made.push(fresh).size
        end
        assert_equal [*%i[live] * 5, :freed, :freed], states(made)
      end
      GC.start
      assert_equal 0, memory_pool.used_bytes
    RUBY
  end

  def test_every_later_use_raises_and_names_the_scope
    with_cumo(<<~RUBY)
      other, array, view = fresh, nil, nil
      CumoPool.scope { (view = (array = fresh).view).size }
      reused = fresh
      uses = [
        :to_a, :to_binary, :sum, :dup, :seq, :allocate, -> { _1 + 1 }, -> { other + _1 }, -> { other.store(_1) },
        -> { _1.store(other) }, -> { _1.fill(1) }, -> { _1[0] = 1 }, -> { _1[0..1].to_a },
        -> { _1.store_binary("x" * KIB) }, -> { _1.store_binary(("x" * KIB).freeze) }
      ]
      [array, view].product(uses.each_with_index.to_a) do |freed, (use, index)|
        error = assert_raises(CumoPool::FreedError, "use \#{index}") { use.to_proc.call(freed) }
        assert_match(/CumoPool.scope.*CumoPool.keep/, error.message)
      end
      assert_equal [NUMBERS] * 2, [other.to_a, reused.to_a]
      assert_equal [false, 128], [array.free, array.size]
      [array, view].each { assert_match(/empty/, _1.inspect) }
    RUBY
  end

  def test_a_freed_buffer_names_the_scope_only_if_that_freed_it
    with_cumo(<<~RUBY)
      live, buffer, by_hand = CumoPool.allocate(8), nil, nil
      CumoPool.scope { (buffer, by_hand = Array.new(2) { CumoPool.allocate(8) }).last.free }
      uses = [:read, :zero, :address, :wait, -> { _1.write("x") }, -> { _1.resize(9) }, -> { live.copy_from(_1) },
              -> { _1.copy_from(live) }, -> { _1.record(nil) }, -> { _1.use_on(nil) }]
      uses.each { |use| assert_match(/scope/, assert_raises(CumoPool::FreedError) { use.to_proc.call(buffer) }.message) }
      refute_match(/scope/, assert_raises(CumoPool::FreedError) { by_hand.read }.message)
      assert_equal [true, nil], [buffer.freed?, buffer.free]
    RUBY
  end

  def test_off_only_yields
    with_cumo(<<~RUBY, env: { CUMO_MEMORY_POOL_SCOPE: "off" })
      made = []
      assert_equal 2, CumoPool.scope { made.push(fresh, CumoPool.allocate(KIB)).size }
      assert_equal [%i[live live], made], [states(made), CumoPool.keep(made)]
    RUBY
  end

  private

  def scope_features = ["cumo", "cumo_pool", "#{__dir__}/probes.rb"]
  def with_cumo(code, cumo: true, features: scope_features, **options) = in_child(code, cumo:, features:, **options)
end
