# frozen_string_literal: true

require_relative "../test_helper"

# Taking over a compiled Cumo, played by the stand-in.
class AttachTest < CumoPoolTest
  parallelize_me!

  ORDERS = { before: %w[cumo cumo_pool], after: %w[cumo_pool cumo] }.freeze

  %i[default symbolic no_plt].product(%i[tested newest], ORDERS.keys) do |link, flavour, order|
    define_method("test_a_#{link}_link_of_the_#{flavour}_cumo_loaded_#{order}_the_gem") do
      in_child(<<~RUBY, cumo: { link:, flavour: }, features: ORDERS[order])
        assert_predicate CumoPool, :attached?
        context = driver.current_context
        $kept = Cumo::DFloat.new(100).seq
        assert_equal [1024, 1], [memory_pool.used_bytes, CumoPool.stats[:allocations]]
        assert_equal 4950, $kept.sum.tap { $sum = _1 }.extract_cpu
        $sum.free

        assert_equal [true, false], [memory_pool.disable, memory_pool.enable]
        refute_predicate Cumo::StandIn, :own_pool_enabled?
        garbage { 5.times { cumo_array(MIB) } }
        GC.start
        assert_equal [1024, 0], [memory_pool.used_bytes, Cumo::StandIn.own_used_bytes]
        assert_equal [context, 1], [driver.current_context, driver.context_depth]
        check_invariants
      RUBY
    end
  end

  ORDERS.each do |order, features|
    define_method("test_the_variable_is_read_our_way_when_cumo_loads_#{order}_the_gem") do
      in_child(<<~RUBY, cumo: true, features:, env: { CUMO_MEMORY_POOL: "false" })
        kept = cumo_array(KIB)
        assert_equal [false, 0, 0], [memory_pool.enabled?, memory_pool.used_bytes, Cumo::StandIn.own_used_bytes]
        memory_pool.enable
        pooled = cumo_array(KIB)
        assert_equal [KIB, 0], [memory_pool.used_bytes, Cumo::StandIn.own_used_bytes]
      RUBY
    end

    define_method("test_a_static_runtime_loaded_#{order}_the_gem_is_left_whole") do
      in_child(<<~RUBY, cumo: { link: :static }, features:, stderr: /\A.*cumo_pool.*\n\z/)
        refute_predicate CumoPool, :attached?
        kept = cumo_array(100)
        assert_equal [true, 100, 100], [memory_pool.enabled?, memory_pool.used_bytes, Cumo::StandIn.own_used_bytes]
        memory_pool.disable
        refute_predicate Cumo::StandIn, :own_pool_enabled?
      RUBY
    end

    define_method("test_cumo_loaded_#{order}_the_gem_is_never_given_host_memory") do
      in_child(<<~RUBY, driver: :host, cumo: true, features:, stderr: /\A(.*host.*\n)?\z/)
        refute_predicate CumoPool, :attached?
        assert_equal :managed, driver.allocation(cumo_array(KIB).address).kind
      RUBY
    end

    define_method("test_loading_cumo_#{order}_the_gem_draws_no_warning") do
      assert in_child("$VERBOSE = true; #{features}.each { require _1 }; CumoPool.attached?", cumo: true, features: [])
    end
  end

  def test_an_array_made_by_the_very_next_statement_is_ours
    in_child(<<~RUBY, cumo: true, features: ["cumo_pool"])
      require "cumo"; array = cumo_array(KIB)
      assert_equal [KIB, 0], [CumoPool.stats[:used_bytes], Cumo::StandIn.own_used_bytes]
    RUBY
  end

  def test_cumo_may_load_on_another_thread
    assert in_child('Thread.new { require "cumo" }.join; CumoPool.attached?', cumo: true, features: ["cumo_pool"])
  end

  def test_a_switch_set_before_attaching_survives
    refute in_child('memory_pool.disable; require "cumo_pool"; memory_pool.enabled?', cumo: true, features: ["cumo"])
    refute in_child('memory_pool.disable; require "cumo"; memory_pool.enabled?', cumo: true, features: ["cumo_pool"])
  end

  def test_arrays_from_before_attaching_stay_valid_and_go_back_to_cumo
    in_child(<<~RUBY, cumo: true, features: ["cumo"])
      early = Cumo::DFloat.new(4).seq
      cumo_array(MIB).free
      require "cumo_pool"
      assert_predicate CumoPool, :attached?
      assert_equal [0, 1, 2, 3], early.to_a
      early.free
      assert_equal [0, MIB + 32], [Cumo::StandIn.own_used_bytes, Cumo::StandIn.own_free_bytes]
      memory_pool.free_all_blocks
      assert_equal 0, driver.held_bytes
    RUBY
  end

  def test_arrays_and_buffers_share_one_pool
    in_child(<<~RUBY, cumo: true)
      array = cumo_array(MIB)
      address = array.address
      array.free
      assert_equal address, CumoPool.allocate(MIB).address
    RUBY
  end

  def test_arrays_use_the_arena_of_cumos_current_stream
    in_child(<<~RUBY, cumo: { flavour: :newest })
      stream = driver.create_stream
      addresses = [0, stream, 0, stream].map do |handle|
        Cumo::CUDA::Runtime.current_stream = handle
        cumo_array(MIB).then { |array| array.address.tap { array.free } }
      end
      assert_equal addresses.first(2), addresses.last(2)
      refute_equal(*addresses.first(2))

      Cumo::CUDA::Runtime.current_stream = 0
      driver.destroy_stream(stream)
      memory_pool.free_all_blocks(stream)
      assert_equal MIB, memory_pool.total_bytes
    RUBY
  end

  def test_failing_allocations_leak_nothing
    in_child(<<~RUBY, cumo: true)
      def fail_often(count) = count.times { cumo_array(2**64 - 8) rescue Cumo::CUDA::OutOfMemoryError }
      fail_often(200)
      before = resident_bytes
      fail_often(2000)
      assert_operator resident_bytes - before, :<, 256 * KIB
      assert_raises(Cumo::CUDA::OutOfMemoryError) { cumo_array(2**64 - 8) }
    RUBY
  end

  def test_ractors_allocate_at_once
    in_child(<<~RUBY, cumo: true)
      Warning[:experimental] = false
      ractors = Array.new(3) do |index|
        Ractor.new(index) do |byte|
          Array.new(300) { Cumo::UInt8.new(4096).allocate.fill_bytes(byte) }.all? { _1.to_a.uniq == [byte] }
        end
      end
      assert_equal [true] * 3, ractors.map { _1.respond_to?(:value) ? _1.value : _1.take }
      assert_equal 900, CumoPool.stats[:allocations]
    RUBY
  end

  def test_exit_is_silent_with_arrays_of_every_origin_alive
    assert_equal 4, in_child(<<~RUBY, cumo: true, features: ["cumo"])
      $kept = [cumo_array(KIB)]
      cumo_array(MIB).free
      require "cumo_pool"
      $kept << cumo_array(KIB) << Thread.new { cumo_array(KIB) }.value
      memory_pool.disable
      ($kept << cumo_array(KIB)).size
    RUBY
  end
end
