# frozen_string_literal: true

require_relative "gpu_helper"

# Which of a real Cumo's small arrays get segments of their own. It depends on the calls inside Cumo, which the
# stand-in does not copy.
class PlacementOnGpuTest < GpuTest
  def test_only_results_that_the_host_reads_are_set_apart
    in_child(<<~RUBY, cumo: true)
      GC.disable
      matrix = Cumo::DFloat.new(8, 8).seq
      integers = Cumo::Int32.new(8).seq
      large = Cumo::SFloat.new(128, 128).seq
      card = CumoPool.snapshot.map { _1[:address] }
      elsewhere = -> { CumoPool.snapshot.reject { card.include?(_1[:address]) }.sum { |it| it[:blocks].count { _1[:state] == :used } } }
      loops = {
        sum: -> { matrix.sum.extract_cpu }, product: -> { (matrix * 2).to_a }, element: -> { (matrix * 3)[1, 1].to_f },
        unread: -> { matrix * 4 }, mask: -> { matrix.gt(matrix).to_a }, count: -> { matrix.eq(matrix).count_true.to_i },
        written: -> { Cumo::DFloat.from_binary("\\0" * 64) }, divided: -> { integers / 3 },
        small_search: -> { matrix.gt(matrix).any? }, large_search: -> { large.gt(large).any? }
      }
      moved = loops.select { |_, work| elsewhere.call.then { |before| 4.times { work.call } && elsewhere.call > before } }
      assert_equal %i[sum product element mask count small_search], moved.keys
    RUBY
  end
end
