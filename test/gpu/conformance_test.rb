# frozen_string_literal: true

require_relative "gpu_helper"
require_relative "../allocators/shared_tests"

# The shared tests run in this process, as opening the card costs more than any of them.
class ConformanceOnGpuTest < GpuTest
  include SharedAllocatorTests

  def test_cumo_computes_in_memory_from_a_chosen_allocator
    in_child(<<~RUBY, cumo: true)
      %i[managed pinned].each do |kind|
        cache = CumoPool::Allocator.tree(CumoPool::Pool.new(kind:, limit: 16 * MIB), max_bytes: MIB, threshold: 0.5)
        counted = CumoPool::Allocator.stats(cache, name: kind)
        before = CumoPool.stats[:allocations]
        doubled = CumoPool.with_allocator(counted) { Cumo::DFloat.new(1024).seq * 2 }
        assert_equal before, CumoPool.stats[:allocations]
        assert_operator counted.stats[:used_bytes], :>=, 8 * KIB
        assert_equal (0...2048).step(2).to_a, doubled.to_a
      end
    RUBY
  end

  private

  def perform(suite, *call) = extend(suite).send(*call)
end
