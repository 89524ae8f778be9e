# frozen_string_literal: true

require_relative "../test_helper"

# What follows from the host reading a block, on a Cumo that reads in place.
class PlacementTest < CumoPoolTest
  parallelize_me!

  PROBES = <<~RUBY.gsub("\n", "; ")
    def on_host?(array) = !driver.allocation(array.address).resident
    def prefetches = driver.reset_calls.then { yield }.then { driver.calls(:cuMemPrefetchAsync) }
  RUBY

  def test_only_a_line_whose_small_results_are_read_gets_them_on_the_host_and_only_while_they_are
    in_child(PROBES + <<~RUBY, cumo: true)
      places = Array.new(12) do |turn|
        read = Cumo::SFloat.new(1024).allocate
        unread = Cumo::SFloat.new(1024).allocate
        larger = Cumo::SFloat.new(1025).allocate
        written = Cumo::SFloat.cast([1, 2])
        [read.view, larger].each { |array| array.each { break } } if turn < 4
        [read, unread, larger, written].map { on_host?(_1) }
      end.transpose
      assert_equal [false, true, true, true, true], places.first.first(5)
      assert_equal [false], (places.first.last(4) + places.drop(1).flatten).uniq
    RUBY
  end

  def test_a_read_block_is_prefetched_if_atomics_fill_it_or_it_is_too_large_for_the_host
    in_child(PROBES + <<~RUBY, cumo: true)
      counts = [[Cumo::DFloat, 2], [Cumo::UInt64, 3], [Cumo::DFloat, 4096]].map do |type, size|
        Array.new(4) { prefetches { type.new(size).allocate.each { break } } }.last(2)
      end
      assert_equal [[0, 0], [1, 1], [1, 1]], counts
    RUBY
  end

  def test_an_answer_that_the_host_works_out_lives_there_whatever_its_type
    in_child(PROBES + <<~RUBY, cumo: true)
      seen = Array.new(2) do
        answer = Cumo::UInt64.new(1).allocate
        on_host?(answer).tap { answer.search(true) }
      end
      assert_equal [false, true], seen
      assert_equal 0, prefetches { 4.times { Cumo::UInt64.new(1).allocate.search(true) } }
    RUBY
  end

  def test_the_index_of_a_mask_lives_on_the_host_and_no_other_result_of_its_size
    in_child(PROBES + <<~RUBY, cumo: true)
      mask, bytes = [Cumo::Bit, Cumo::UInt8].map { _1.new(4096).allocate }
      assert_equal [false, true, true], Array.new(3) { on_host?(mask.list) }
      assert_equal [false, false, false], Array.new(3) { on_host?(bytes.list) }
    RUBY
  end

  def test_a_result_that_only_the_card_and_the_driver_touch_is_not_prefetched_for_another_wait_in_its_method
    in_child(PROBES + <<~RUBY, cumo: true)
      mask = Cumo::Bit.new(8).allocate
      counts = %i[list tally].map { |name| Array.new(6) { prefetches { mask.send(name) } }.last(3) }
      assert_equal [[0, 0, 0]] * 2, counts
    RUBY
  end

  def test_a_method_that_takes_scratch_memory_still_teaches_what_it_reads
    in_child(PROBES + <<~RUBY, cumo: true)
      input = cumo_array(8)
      assert_equal [[false, false], [true, false]], Array.new(2) { input.tally.map { on_host?(_1) } }
    RUBY
  end

  def test_a_wait_for_the_drivers_copy_or_for_the_error_flag_teaches_nothing
    in_child(PROBES + <<~RUBY, cumo: true)
      def counts(wanted)
        Array.new(6) { prefetches { assert_equal wanted, yield(Cumo::UInt8.new(8192).fill_bytes(7)) } }.last(2)
      end
      assert_equal [1, 1], counts(7) { _1.search(true) }
      assert_equal [0, 0], counts(7) { _1.search(false) }
      assert_equal [0, 0], counts(true) { _1.check_flag(1) }
    RUBY
  end

  def test_the_programs_own_wait_teaches_nothing
    in_child(PROBES + <<~RUBY, cumo: true)
      arrays = Array.new(4) { cumo_array(8).tap { Cumo::CUDA::Runtime.cudaDeviceSynchronize } }
      assert_equal [false], arrays.map { on_host?(_1) }.uniq
    RUBY
  end
end
