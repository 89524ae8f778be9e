# frozen_string_literal: true

# What the scope tests' children call. It uses only what Cumo and the stand-in spell alike.
module ScopeProbes
  NUMBERS = Ractor.make_shareable((0...128).to_a)
  CLEAN_RUNS = 4

  # A number whose conversion waits, and so stops an operation halfway.
  class Pause < Numeric
    def initialize(number)
      super()
      @number = number
      @reached, @released = Array.new(2) { Queue.new }
    end

    def reached = @reached.pop
    def release = @released.close

    def to_int
      @reached.close
      @released.pop
      @number
    end
  end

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
  def collections_in = collections.then { |before| yield.then { collections - before } }
  def ractor_value(ractor) = ractor.respond_to?(:value) ? ractor.value : ractor.take

  # Runs the block, whose scopes must make as many arrays each time, until they are proved, and then once more.
  # It gets a list, which is thrown away in all but the last run: whatever goes there then is a rare escape.
  def once_proved
    runs = (CLEAN_RUNS * 2) + 1
    Array.new(runs) do |run|
      GC.start if run == runs - 1 # so that none comes in the last run
      list = run == runs - 1 ? [] : Class.new { def <<(_) = self }.new
      yield list
      list
    end.last
  end

  # The new thread works in this one's context.
  def on_thread(*arguments, &work)
    context = TestSupport.driver.current_context
    Thread.new(*arguments) { |*given| TestSupport.driver.with_context(context) { work.call(*given) } }
  end

  # Moves every object that can be moved.
  def compact
    room = RUBY_VERSION < "3.2" ? { double_heap: true } : { expand_heap: true }
    GC.verify_compaction_references(toward: :empty, **room)
  end
end

Object.include(ScopeProbes)
