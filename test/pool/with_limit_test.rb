# frozen_string_literal: true

require_relative "../test_helper"

# A bound on what one block of one fiber keeps alive.
class WithLimitTest < CumoPoolTest
  parallelize_me!

  def test_it_bounds_live_bytes_of_its_own_and_not_garbage_or_earlier_data
    in_child(<<~RUBY, cumo: true)
      earlier, kept = cumo_array(GIB), []
      assert_equal 200, CumoPool.with_limit("64MiB") { 200.times { cumo_array(16 * MIB) } }
      error = assert_raises(CumoPool::OutOfMemoryError) do
        CumoPool.with_limit(64 * MIB) { earlier.free and loop { kept << cumo_array(8 * MIB) << CumoPool.allocate(8 * MIB) } }
      end
      assert_equal [8, 64 * MIB, 64 * MIB], [kept.size, error.live_bytes, error.limit_bytes]
      assert_match(/with_limit/, error.message)
      assert_equal GIB, cumo_array(GIB).size
    RUBY
  end

  def test_old_garbage_and_what_was_freed_by_hand_do_not_count
    in_child(<<~RUBY, cumo: true)
      CumoPool.with_limit(64 * MIB) do
        garbage { cumo_array(60 * MIB).then { 4.times { GC.start } } }
        [cumo_array(60 * MIB).tap(&:free), CumoPool.allocate(60 * MIB).tap(&:free), cumo_array(64 * MIB)]
      end
      assert_equal 0, CumoPool.stats[:out_of_memory_errors]
    RUBY
  end

  def test_it_nests_and_leaves_other_fibers_alone
    in_child(<<~RUBY, cumo: true)
      refusing = ->(&work) { assert_raises(CumoPool::OutOfMemoryError, &work).limit_bytes / MIB }
      CumoPool.with_limit(64 * MIB) do
        kept = [CumoPool.with_limit(GIB) { cumo_array(40 * MIB) }]
        assert_equal 8, refusing.call { CumoPool.with_limit(8 * MIB) { cumo_array(9 * MIB) } }
        assert_equal 64, refusing.call { CumoPool.with_limit(GIB) { cumo_array(40 * MIB) } }
        kept << Fiber.new { cumo_array(GIB) }.resume << Thread.new { cumo_array(GIB) }.value << cumo_array(24 * MIB)
      end
    RUBY
  end

  def test_a_runaway_request_fails_alone
    outcomes = in_child(<<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "1GiB" })
      serve = lambda do |is_runaway|
        CumoPool.with_limit("96MiB") {
          (1..(is_runaway ? nil : 8)).each_with_object([]) { |_, all| all << cumo_array(8 * MIB) and Thread.pass } }
        [is_runaway, :served]
      rescue CumoPool::OutOfMemoryError
        [is_runaway, :refused]
      end
      Array.new(8) { |thread| Thread.new { Array.new(75) { serve.call((thread * 75 + _1) % 100 == 0) } } }.flat_map(&:value).tally
    RUBY
    assert_equal({ [false, :served] => 594, [true, :refused] => 6 }, outcomes)
  end

  def test_bad_arguments_are_named
    assert_match(/needs a block/, assert_raises(ArgumentError) { CumoPool.with_limit(1) }.message)
    ["50%", nil, -1, "lots"].each { |size| assert_raises(ArgumentError) { CumoPool.with_limit(size) { flunk } } }
  end
end
