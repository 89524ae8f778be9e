# frozen_string_literal: true

# A scope never frees what is in use, for the stand-in and for a real Cumo alike.
module ScopeSharing
  def test_an_array_that_a_worker_is_writing_is_not_given_to_another
    with_cumo(<<~RUBY)
      [:itself, :view].each do |handed|
        pause = Pause.new(7)
        worker = nil
        CumoPool.scope do
          target = Cumo::UInt8.zeros(4096).send(handed)
          worker = on_thread(target) { _1.store([pause] + [7] * 4095) }
          pause.reached
        end
        zeros = Cumo::UInt8.zeros(4096)
        pause.release
        assert_equal [[7], [0]], [worker.value.to_a.uniq, zeros.to_a.uniq]
      end
    RUBY
  end

  def test_an_each_on_another_fiber_outlives_the_scope
    with_cumo(<<~RUBY)
      CumoPool.scope { ($bytes = Cumo::UInt8.new(4096).fill(3).to_enum).next }
      other = Cumo::UInt8.new(4096).fill(9).to_a
      assert_equal [3], Array.new(4095) { $bytes.next }.uniq
    RUBY
  end

  def test_only_what_another_thread_used_is_spared_and_the_gc_still_takes_it
    with_cumo(<<~RUBY)
      garbage do
        made = []
        CumoPool.scope { CumoPool.scope { on_thread(made.push(fresh, fresh).first) { _1.to_a }.value.size } }
        assert_equal %i[live freed], states(made)
      end
      GC.start
      assert_equal 0, memory_pool.used_bytes
    RUBY
  end

  def test_native_holders_spare_their_arrays
    with_cumo(<<~RUBY, features: [*scope_features, "#{__dir__}/holders.rb"])
      lost = NativeHolders::KINDS.reject do |kind|
        made = []
        CumoPool.scope { NativeHolders.send(kind, made.push(fresh, fresh).last) }
        CumoPool.scope(keep: kept = []) { kept.push(NativeHolders.send(kind, made.push(fresh).last)).size }
        states(made.drop(1)) == %i[live live] && (kind.end_with?("thread", "fiber", "local") || freed?(made.first))
      end
      assert_empty lost
      queue = Queue.new
      CumoPool.scope(keep: queue) { queue.push(fresh).size }
      assert_equal NUMBERS, queue.pop.to_a
    RUBY
  end

  def test_naming_the_running_thread_spares_no_temporary
    with_cumo(<<~RUBY, features: ["fiber", *scope_features])
      made = []
      CumoPool.scope(keep: [Thread.current, Fiber.current]) { made.push(fresh).size }
      assert_equal [:freed], states(made)
    RUBY
  end

  def test_a_large_hash_spares_its_keys_its_values_and_its_default
    with_cumo(<<~RUBY)
      made = []
      CumoPool.scope do
        key, value, default, deleted = made.concat(Array.new(4) { fresh })
        table = Hash.new(default).compare_by_identity.update((1..100).to_h { [_1, +"word"] })
        table.update(key => 0, 50 => value, 60 => deleted).tap { _1.delete(60) }
      end
      assert_equal %i[live live live freed], states(made)
    RUBY
  end

  def test_what_a_trap_handler_or_a_finalizer_makes_is_not_the_interrupted_scopes
    with_cumo(<<~RUBY)
      made = []
      CumoPool.scope do
        in_trap { made << fresh << CumoPool.scope { made << fresh and fresh } }
        garbage { ObjectSpace.define_finalizer(Object.new, proc { made << fresh }) }
        GC.start until made.size == 4
        made.push(fresh).size
      end
      assert_equal %i[live freed live live freed], states(made)
    RUBY
  end

  def test_the_indices_of_views_never_pile_up
    [{}, { CUMO_MEMORY_POOL_GC: "off" }].each do |env|
      with_cumo(<<~RUBY, env:)
        base = Cumo::UInt8.zeros(MIB)
        300.times { CumoPool.scope { index_view(base).then { cumo_array(8 * MIB) }.size } }
        assert_operator CumoPool.stats[:peak_used_bytes], :<, 256 * MIB
        escaped = nil
        CumoPool.scope { (escaped = index_view(base)).size }
        assert_equal [:live], states(escaped)
      RUBY
    end
  end

  def test_a_loaded_array_that_was_freed_shows_as_empty
    with_cumo(<<~RUBY)
      dumped, loaded = Marshal.dump(fresh), nil
      CumoPool.scope { CumoPool.scope { (loaded = Marshal.load(dumped).then { [_1, _1.view] }).size } }
      GC.start
      assert_equal [%i[freed freed], [128]], [states(loaded), loaded.first.shape]
      loaded.each { assert_match(/empty/, _1.inspect) }
    RUBY
  end
end
