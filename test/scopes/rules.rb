# frozen_string_literal: true

# What a scope frees and spares, for the stand-in and for a real Cumo alike.
module ScopeRules
  FEATURES = ["cumo", "cumo_pool", File.join(__dir__, "probes.rb")].freeze
  LETS_OUT =
    /\A(cumo_pool: the scope at \S+:\d+ lets a Cumo::\w+\[\d+\] out, so it leaves its arrays to the GC\. .*\n)+\z/

  def test_a_clean_scope_frees_at_once_and_soon_collects_no_more
    with_cumo(<<~RUBY)
      input = fresh
      counts = Array.new(40) do |run|
        GC.start if run % 4 == 0 # so that Ruby starts none inside a run
        collections_in { CumoPool.scope { ((input + 1) * 2).size } }.tap { assert_equal KIB, memory_pool.used_bytes }
      end
      assert_equal [[1] * CLEAN_RUNS, 0], [counts.first(CLEAN_RUNS), counts.drop(CLEAN_RUNS).sum]
    RUBY
  end

  def test_the_rare_escape_names_the_line_and_the_shape_and_happens_once
    with_cumo(<<~'RUBY')
      leaking = -> { once_proved { |list| CumoPool.scope { list << fresh << CumoPool.allocate(24) and nil } } }
      line = "#{__FILE__}:#{__LINE__ - 1}"
      array, buffer = leaking.call
      assert_equal "#<Cumo::DFloat[128], freed by the scope at #{line}>", array.inspect.sub(/at \S*\/test/, "at #{__FILE__[%r{.*/test}]}")
      uses = [-> { array.to_a }, -> { fresh + array }, -> { array.fill(1) }, -> { array.allocate }, -> { array[0..3].to_a }]
      uses.each { assert_includes assert_raises(CumoPool::FreedError, &_1).message, "#{line} freed this Cumo::DFloat[128]" }
      assert_includes assert_raises(CumoPool::FreedError) { buffer.read }.message, "#{line} freed this buffer of 24 bytes"
      assert_equal [[128], %i[live live]], [array.shape, states(leaking.call)]
    RUBY
  end

  def test_the_result_keep_and_state_spare_what_they_reach
    with_cumo(<<~RUBY)
      holder = Class.new { def initialize(it) = @it = it }
      holders = [->(it) { it }, ->(it) { [[it]] }, ->(it) { { key: it } }, ->(it) { {}.compare_by_identity.tap { _1[it] = 1 } },
                 Struct.new(:it).method(:new), holder.method(:new), ->(it) { it[2..5] }, ->(it) { Queue.new << it },
                 ->(it) { [it].each }, ->(it) { it.method(:size) }, ->(it) { (+"").tap { _1.instance_variable_set(:@it, it) } }]
      holders.each do |hold|
        spared = once_proved do |list|
          kept, state = Array.new(2) { [] }
          CumoPool.scope(keep: kept, state:) do
            [kept, state].each { |root| root << hold.call(fresh.tap { list << _1 }) }
            CumoPool.keep(hold.call(fresh.tap { list << _1 }))
            hold.call(fresh.tap { list << _1 })
          end
        end
        assert_equal [:live] * 4, states(spared)
      end
    RUBY
  end

  def test_frozen_arrays_the_base_of_a_frozen_view_and_single_numbers_are_spared
    with_cumo(<<~RUBY)
      made = once_proved do |list|
        CumoPool.scope { list << fresh.freeze << fresh.view.freeze << fresh.sum << fresh and nil }
      end
      assert_equal %i[live live live freed], states(made)
    RUBY
  end

  def test_what_an_inner_scope_spares_passes_to_the_outer_one
    with_cumo(<<~RUBY)
      made = nil
      3.times { made = once_proved { |list| CumoPool.scope { list << CumoPool.scope { fresh + 1 } and nil } } if states(made || []).none?(:freed) }
      assert_equal [:freed], states(made)
    RUBY
  end

  def test_a_scope_that_does_not_return_frees_nothing
    with_cumo(<<~RUBY)
      made = once_proved do |list|
        catch(:out) { CumoPool.scope { (list << fresh).then { throw :out if list.is_a?(Array) } } }
        CumoPool.scope { (list << fresh).then { raise IOError if list.is_a?(Array) } }
      rescue IOError
        nil
      end
      assert_equal %i[live live], states(made)
    RUBY
  end

  def test_a_sum_a_history_and_a_reporter_give_the_answer_that_they_give_without_scopes
    with_cumo(<<~RUBY, stderr: LETS_OUT)
      total, history, reports = fresh * 0, [], []
      300.times do |step|
        CumoPool.scope { total += fresh; nil }
        CumoPool.scope { history << fresh + step; nil }
        CumoPool.scope { (fresh * 2).then { reports << _1 if (step % 100).zero? } and nil }
      end
      assert_equal NUMBERS.map { _1 * 300 }, total.to_a
      assert_equal [(0...300).to_a, [2] * 3], [history.map { _1.to_a.first }, reports.map { _1.to_a[1] }]
    RUBY
  end

  def test_a_memo_that_seldom_misses_and_a_loss_that_is_seldom_kept_stay_intact
    with_cumo(<<~RUBY)
      memo, losses = {}, []
      300.times do |step|
        CumoPool.scope { (fresh + (memo[step / 200] ||= fresh)).sum.then { losses << _1 if step % 50 == 49 } and nil }
      end
      assert_equal [[NUMBERS] * 2, [2 * NUMBERS.sum] * 6], [memo.values.map(&:to_a), losses.map(&:extract_cpu)]
      assert_operator collections, :<, 3 * CLEAN_RUNS
    RUBY
  end

  def test_state_frees_no_checkpoint_and_no_data_that_a_layer_remembered
    with_cumo(<<~RUBY)
      model, test_data, best = { weights: fresh }, fresh, nil
      40.times do |step|
        CumoPool.scope(state: model) { model.update(weights: model[:weights] + 1, input: fresh) and nil }
        best = model[:weights] if step == 20
        model[:input] = test_data if step == 30
      end
      CumoPool.scope(keep: test_data) { (layer = { input: test_data }).then { CumoPool.scope(state: layer) { layer.clear } } }
      assert_equal [21, 40, NUMBERS], [best.to_a.first, model[:weights].to_a.first, test_data.to_a]
    RUBY
  end

  def test_keeping_the_thread_spares_its_variables
    with_cumo(<<~RUBY)
      once_proved { |list| CumoPool.scope(keep: Thread.current) { fresh.then { Thread.current[:memo] = _1 if list.is_a?(Array) } and nil } }
      assert_equal NUMBERS, Thread.current[:memo].to_a
    RUBY
  end

  def test_an_array_that_another_thread_or_fiber_is_using_is_spared
    with_cumo(<<~RUBY)
      pause, worker = Pause.new(9), nil
      made = once_proved do |list|
        CumoPool.scope do
          written, read = Array.new(2) { Cumo::UInt8.new(16).fill(1) }
          next unless list.is_a?(Array)

          worker = on_thread { written.store([pause]) }.tap { pause.reached }
          list << written << read << read.to_enum(:each).tap(&:next) and nil
        end
      end
      pause.release
      worker.join
      assert_equal [9, 1, 1], [made[0].to_a.first, made[1].to_a.first, made[2].next]
    RUBY
  end

  def test_a_break_that_leaves_only_the_scope_is_warned_of_once
    with_cumo("5.times { CumoPool.scope { break } }",
              stderr: /\Acumo_pool: the scope at \S+:\d+ was left by `break`.*\n\z/)
  end

  def test_compaction_inside_a_scope_frees_no_wrong_object
    with_cumo(<<~RUBY)
      kept = []
      once_proved { |list| CumoPool.scope(keep: kept) { 20.times { fresh } and kept << fresh and list.is_a?(Array) && compact && nil } }
      assert_equal [NUMBERS], kept.map(&:to_a).uniq
    RUBY
  end

  private

  def with_cumo(code, **options) = in_child(code, cumo: true, features: FEATURES, **options)
end
