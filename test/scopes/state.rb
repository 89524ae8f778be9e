# frozen_string_literal: true

# `state:`, and scopes that repeat, for the stand-in and for a real Cumo alike.
module ScopeState
  def test_state_frees_what_a_step_replaced_and_keep_does_not
    with_cumo(<<~RUBY)
      model, replaced = { weights: fresh, frozen: fresh.freeze, buffer: CumoPool.allocate(8), same: fresh }, []
      step = -> { replaced << model[:weights] and model[:weights] += 1 and nil }
      3.times { CumoPool.scope(state: model, &step) }
      CumoPool.scope(keep: model, &step)
      CumoPool.scope(state: model) { replaced.push(model.delete(:frozen), model.delete(:buffer)).size }
      assert_equal %i[freed freed freed live live freed], states(replaced)
      assert_equal [NUMBERS.map { _1 + 4 }, NUMBERS], model.values.map(&:to_a)
    RUBY
  end

  def test_what_the_state_dropped_stays_if_anything_spares_it
    with_cumo(<<~RUBY)
      all = [fresh, fresh, fresh, CumoPool.keep(fresh), fresh, fresh]
      state = all.dup
      CumoPool.scope(state:, keep: all[0]) { state.replace([all[1][0..1]]) and CumoPool.keep(all[4]) and all[2] }
      assert_equal %i[live live live live live freed], states(all)
      all = [fresh]
      assert_raises(IOError) { CumoPool.scope(state: state = all.dup) { state.clear and raise IOError } }
      assert_equal [:live], states(all)
    RUBY
  end

  def test_an_earlier_array_does_not_become_the_enclosing_scopes
    with_cumo(<<~RUBY)
      model = [fresh]
      CumoPool.scope { CumoPool.scope(state: model) { fresh.size } }
      assert_equal [:live], states(model)
    RUBY
  end

  def test_state_spares_what_another_thread_is_using_whether_or_not_a_scope_saw_it_made
    with_cumo(<<~RUBY)
      2.times do
        state, pause = [Cumo::UInt8.zeros(4096)], Pause.new(7)
        worker = on_thread(state.first) { _1.store([pause] + [7] * 4095) }
        pause.reached
        CumoPool.scope(state:) { state.clear }
        zeros = Cumo::UInt8.zeros(4096)
        pause.release
        assert_equal [[7], [0]], [worker.value.to_a.uniq, zeros.to_a.uniq]
      end
    RUBY
  end

  def test_state_spares_what_this_fiber_or_a_suspended_one_is_going_through
    with_cumo(<<~RUBY)
      state = Array.new(2) { Cumo::UInt8.new(600).fill(3) }
      other, seen = state.last.to_enum.tap(&:next), []
      step = -> { CumoPool.scope(state:) { state.shift and Cumo::UInt8.new(600).fill(9).to_a } }
      state.first.each { |byte| seen << byte and (step.call if seen.size == 1) }
      step.call
      Array.new(2) { Cumo::UInt8.new(600).fill(9).tap(&:to_a) }
      assert_equal [3], (seen + Array.new(599) { other.next }).uniq
    RUBY
  end

  def test_a_steady_step_of_any_size_causes_no_collection
    with_cumo(<<~RUBY)
      model = Array.new(8) { cumo_array(8 * MIB) }
      step = -> { CumoPool.scope(state: model) { 60.times { cumo_array(8 * MIB) } and model.map! { cumo_array(8 * MIB) } } }
      3.times { step.call }
      before = collections
      20.times { step.call }
      assert_equal [before, 64 * MIB], [collections, memory_pool.used_bytes]
    RUBY
  end

  def test_a_repeated_scope_that_the_limit_cannot_hold_is_collected_as_usual
    with_cumo(<<~RUBY, env: { CUMO_MEMORY_POOL_LIMIT: "2GiB" })
      4.times { CumoPool.scope { 800.times { cumo_array(4 * MIB) } } }
      assert_operator CumoPool.stats[:peak_used_bytes], :<, GIB
    RUBY
  end
end
