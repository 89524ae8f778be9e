# frozen_string_literal: true

require_relative "../test_helper"

# What follows from the host reading a block, on a Cumo that reads in place.
class PlacementTest < CumoPoolTest
  parallelize_me!

  PROBES = <<~RUBY.gsub("\n", "; ")
    def on_host?(array) = !driver.allocation(array.address).resident
    def prefetches = driver.reset_calls.then { yield }.then { driver.calls(:cuMemPrefetchAsync) }
  RUBY

  def test_only_a_line_whose_tiny_results_are_read_gets_them_on_the_host_and_only_while_they_are
    in_child(PROBES + <<~RUBY, cumo: true)
      places = Array.new(12) do |turn|
        read = Cumo::SFloat.new(128).allocate
        unread = Cumo::SFloat.new(128).allocate
        larger = Cumo::SFloat.new(129).allocate
        counts = Cumo::UInt64.new(1).allocate
        written = Cumo::SFloat.cast([1, 2])
        [read.view, larger, counts].each(&:to_a) if turn < 4
        [read, unread, larger, counts, written].map { on_host?(_1) }
      end.transpose
      assert_equal [false, true, true, true, true], places.first.first(5)
      assert_equal [false], (places.first.last(4) + places.drop(1).flatten).uniq
    RUBY
  end

  def test_a_page_that_the_host_took_is_fetched_back_once_for_the_next_block_on_it
    in_child(PROBES + <<~RUBY, cumo: true)
      [8, 64 * KIB].each do |bytes|
        array = Cumo::UInt64.new(bytes / 8).allocate
        assert_equal 0, prefetches { array.free && array.allocate }
        array.each { break }
        assert_equal [1, 0], Array.new(2) { prefetches { array.free && array.allocate } }
      end
    RUBY
  end

  def test_a_copy_by_the_driver_or_the_programs_own_wait_moves_no_page
    in_child(PROBES + <<~RUBY, cumo: true)
      array = cumo_array(64 * KIB)
      Cumo::CUDA::Runtime.cudaDeviceSynchronize
      assert_equal 0, prefetches { array.store_binary(array.to_binary).free && array.allocate }
    RUBY
  end
end
