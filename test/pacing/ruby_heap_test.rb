# frozen_string_literal: true

require "etc"
require_relative "../test_helper"

# Pacing leaves Ruby's heap, its settings and the C heap as a program without the gem would have them.
class RubyHeapTest < CumoPoolTest
  parallelize_me!

  CRAMP = <<~RUBY.gsub("\n", "; ")
    def cramp(heap) = (4.times { GC.start }; heap << +"" while GC.stat(:heap_live_slots) < GC.stat(:heap_available_slots) * 0.85)
    def compute = 2000.times { cumo_array(4 * MIB) }
  RUBY

  def test_every_object_of_a_cramped_heap_can_be_looked_at
    in_child(CRAMP + <<~RUBY, cumo: true)
      cramp(heap = Array.new(200_000) { +"" })
      slots, config = GC.stat(:heap_available_slots), GC.respond_to?(:config) && GC.config
      compute
      assert_equal config, GC.respond_to?(:config) && GC.config
      assert_operator GC.stat(:heap_available_slots), :<, slots * 1.25 if config
      assert_operator ObjectSpace.each_object(Array).sum { |array| array.count { Kernel === _1 && _1.class } }, :>, 200_000
    RUBY
  end

  def test_a_heap_that_was_large_shrinks_as_it_would_without_the_gem
    code = CRAMP + <<~RUBY
      garbage { cramp(heap = Array.new(500_000) { +"" }); compute; heap.clear }
      20.times { GC.start } # Ruby 3.1 gives back a part in each
      GC.stat.values_at(:heap_available_slots, :heap_live_slots)
    RUBY
    (with, live), (without,) = [{}, { CUMO_MEMORY_POOL_GC: "off" }].map { in_child(code, cumo: true, env: _1) }
    # Ruby itself stops shrinking a heap of which a third is in use.
    assert_operator with, :<, [without * 1.5, live * 3].max
  end

  def test_strings_between_large_collections_do_not_fault_their_pages_in_again
    code = <<~RUBY
      faults = -> { Integer(File.read("/proc/self/stat").split[9]) }
      steps = -> { 4000.times { Cumo::UInt8.new(MIB).allocate && "x" * (100 * KIB) } }
      steps.call
      faults.call.then { |before| steps.call and faults.call - before }
    RUBY
    pages = 4000 * 100 * KIB / Etc.sysconf(Etc::SC_PAGESIZE)
    assert_operator in_child(code, cumo: true), :<, pages / 20, "a twentieth of the Strings' pages"
  end
end
