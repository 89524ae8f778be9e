# frozen_string_literal: true

require_relative "../test_helper"

# Data that dies old raises no gauge, and comes back all the same. Each test waits out the pacer's ten seconds.
class DeadDataTest < CumoPoolTest
  parallelize_me!

  # The count of rounds only ends a test that would otherwise hang. The pacer's own tests check the time.
  DROP_A_MODEL = <<~RUBY.gsub("\n", "; ")
    garbage do
      $model = Array.new(64) { cumo_array(64 * MIB) }
      4.times { GC.start }
      8.times { cumo_array(64 * MIB) }
      $model.clear
    end
    def eventually = 600.times.any? { yield || (sleep(0.1) && false) }
  RUBY

  WORK = {
    scopes: "CumoPool.scope { cumo_array(MIB) && nil }",
    freeing_by_hand: "cumo_array(MIB).free",
    small_arrays: "cumo_array(16 * KIB)"
  }.freeze

  WORK.each do |name, work|
    define_method("test_a_dropped_model_goes_back_to_the_driver_during_#{name}") do
      in_child("#{DROP_A_MODEL}assert(eventually { #{work}; driver.held_bytes < GIB })",
               cumo: true, timeout: 120, env: { CUMO_MEMORY_POOL_IDLE: "0.1" })
    end
  end

  def test_a_dropped_model_is_freed_where_idle_segments_are_kept
    in_child("#{DROP_A_MODEL}assert(eventually { #{WORK[:freeing_by_hand]}; memory_pool.used_bytes < GIB })",
             cumo: true, timeout: 120, env: { CUMO_MEMORY_POOL_IDLE: "off" })
  end
end
