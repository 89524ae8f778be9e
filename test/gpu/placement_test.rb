# frozen_string_literal: true

require_relative "gpu_helper"

# Which of a real Cumo's tiny arrays stay on the host. It depends on the calls inside Cumo, which the
# stand-in does not copy.
class PlacementOnGpuTest < GpuTest
  def test_values_and_reductions_stay_on_the_host_but_counters_and_matrices_do_not
    in_child(<<~RUBY, cumo: true)
      GC.disable
      value = Cumo::SFloat.new(1).allocate
      host = CumoPool.snapshot.first[:address]
      on_host = -> { CumoPool.snapshot.find { _1[:address] == host }[:blocks].count { _1[:state] == :used } }
      matrix = Cumo::DFloat.new(64, 8).seq
      mask = matrix.gt(matrix)
      added = { sum: -> { matrix.sum }, columns: -> { matrix.mean(axis: 0) }, value: -> { Cumo::DFloat.new(1).seq },
                count: -> { mask.count_true }, matrix: -> { Cumo::DFloat.new(8, 8).seq } }.transform_values do |make|
        before = on_host.call
        make.call
        on_host.call - before
      end
      assert_equal({ sum: 1, columns: 1, value: 1, count: 0, matrix: 0 }, added)
      value.free
    RUBY
  end
end
