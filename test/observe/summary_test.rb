# frozen_string_literal: true

require_relative "../test_helper"

class SummaryTest < CumoPoolTest
  def test_a_table_for_each_device_in_use
    first, second = in_child(<<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "1GiB" }).split(/(?=cumo_pool on)/)
      kept = [cumo_array(100 * MIB)]
      cumo_array(200 * MIB).free
      refute_includes CumoPool.summary, "device 1"
      Cumo::CUDA::Runtime.cudaSetDevice(1)
      kept << cumo_array(KIB)
      CumoPool.summary
    RUBY
    [/device 0/, /used +100 MiB +peak 300 MiB/, /cached +200 MiB +largest free block 200 MiB/, /reserved +300 MiB/,
     /limit +1 GiB/, /driver calls +2 +2 to allocate, 0 to free/].each { assert_match _1, first }
    assert_match(/device 1.*used +1 KiB.*collections by the pool: \d+ minor, \d+ major, [\d.]+ m?s/m, second)
  end

  def test_it_says_when_cumo_is_not_counted
    assert_includes in_child("CumoPool.summary", cumo: { link: :static }, stderr: /own pool/), "are not counted"
  end

  def test_a_snapshot_tiles_each_segment_with_blocks
    in_child(<<~RUBY, cumo: true)
      assert_empty CumoPool.snapshot
      first, hole, last = cumo_array(64 * KIB), cumo_array(64 * KIB), CumoPool.allocate(64 * KIB)
      hole.free
      segment, = CumoPool.snapshot
      assert_equal [0, first.address, CumoPool.stats[:reserved_bytes]], segment.values_at(:device, :address, :size)
      assert_equal [%i[used cumo], [:free, nil], %i[used buffer], [:uncut, nil]],
                   segment[:blocks].map { _1.values_at(:state, :owner) }
      assert_equal segment[:size], segment[:blocks].sum { _1[:size] }
      assert_equal last.address, segment[:blocks][2][:address]
    RUBY
  end
end
