# frozen_string_literal: true

require_relative "../test_helper"

class MeasureTest < CumoPoolTest
  def test_it_counts_this_threads_allocations_and_nests
    inner = nil
    outer = CumoPool.measure do
      Thread.new { CumoPool.allocate(MIB) }.join
      inner = CumoPool.measure { Fiber.new { CumoPool.allocate(KIB) }.resume }
      CumoPool.allocate(2 * KIB).size
    end
    assert_equal [[2, 3 * KIB], [1, KIB], 2 * KIB], [*[outer, inner].map { [_1.allocations, _1.bytes] }, outer.value]
    assert_match(/\A[\d.]+ m?s, 3 KiB in 2 allocations, [\d.]+ m?s in \d+ collections?\z/, outer.to_s)
  end

  def test_it_reports_collections_and_forces_none
    in_child(<<~RUBY, cumo: true)
      GC.disable
      quiet = CumoPool.measure { Array.new(100) { cumo_array(KIB) } && sleep(0.01) }
      assert_equal [100, 0, 0.0], [quiet.allocations, quiet.collections, quiet.gc_seconds]
      assert_operator quiet.seconds, :>=, 0.01
      count = GC.count
      busy = CumoPool.measure { 2.times { GC.start } }
      assert_equal [2, count + 2], [busy.collections, GC.count]
      assert_predicate busy.gc_seconds, :positive?
    RUBY
  end

  def test_the_peak_among_temporaries_takes_few_major_collections
    peak, majors = in_child(<<~RUBY, cumo: true)
      objects = Array.new(1_000_000) { Object.new }
      4.times { GC.start }
      before = GC.stat(:major_gc_count)
      [CumoPool.measure(peak: true) { 100.times { cumo_array(MIB) } }.peak_bytes, GC.stat(:major_gc_count) - before]
    RUBY
    assert_includes MIB..(2 * MIB), peak
    assert_operator majors, :<=, 5
  end

  def test_the_peak_leaves_out_garbage_that_has_grown_old
    assert_in_epsilon 50 * MIB, in_child(<<~RUBY, cumo: true), 0.25
      CumoPool.measure(peak: true) { 3.times { garbage { Array.new(50) { cumo_array(MIB) } } } }.peak_bytes
    RUBY
  end

  def test_it_needs_no_driver_and_passes_on_what_the_block_raises
    assert_equal 0, in_child("CumoPool.measure { nil }.bytes", driver: :stub)
    assert_raises(IOError) { CumoPool.measure { raise IOError } }
    assert_raises(ArgumentError) { CumoPool.measure }
  end
end
