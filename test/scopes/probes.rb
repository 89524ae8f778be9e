# frozen_string_literal: true

# What the scope tests' children call. It uses only what Cumo and the stand-in spell alike.
module ScopeProbes
  NUMBERS = Ractor.make_shareable((0...128).to_a)

  module_function

  # 1 KiB.
  def fresh = Cumo::DFloat.new(NUMBERS.size).seq

  def freed?(item)
    item.is_a?(CumoPool::Buffer) ? item.address : item.to_binary
    false
  rescue CumoPool::FreedError
    true
  end

  def states(*items) = items.flatten.map { freed?(_1) ? :freed : :live }
  def collections = CumoPool.stats.values_at(:minor_collections, :major_collections).sum
  def ractor_value(ractor) = ractor.respond_to?(:value) ? ractor.value : ractor.take

  # Moves every object that can be moved.
  def compact
    room = RUBY_VERSION < "3.2" ? { double_heap: true } : { expand_heap: true }
    GC.verify_compaction_references(toward: :empty, **room)
  end
end

Object.include(ScopeProbes)
