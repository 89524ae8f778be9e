# frozen_string_literal: true

# A random program that can run with or without its scopes. Each line lets arrays out in one steady way, or in none.
class RandomScopes
  WAYS = %i[none none result sum history memo reporter state raise thread stream named_stream nested].freeze
  BALLAST = 4 * MIB

  def initialize(seed, scoped:)
    random = Random.new(seed)
    ways = Cumo::CUDA.const_defined?(:Stream) ? WAYS : WAYS - %i[stream named_stream]
    @scoped = scoped
    @lines = Array.new(6) { |line| [line, ways.sample(random:), random.rand(1..12), random.rand(1..20)] }
    @value = @total = Cumo::DFloat.new(8).seq
    @state = { weights: @value + 1 }
    @kept = []
    @memo = {}
  end

  def answers
    40.times { |step| @lines.each { run_line(step, *_1) } }
    Cumo::CUDA::Runtime.cudaDeviceSynchronize
    [@value, @total, @state[:weights], *@kept, *@memo.values].map(&:to_a)
  end

  private

  # Each line of the program is a line of Ruby to its scope.
  def scope(line, &block)
    @scoped ? binding.eval("CumoPool.scope(state: @state, &block)", "random.rb", line + 1) : block.call
  end

  def run_line(step, line, way, temporaries, period)
    result = scope(line) do
      temporaries.times { Cumo::UInt8.new(BALLAST).allocate }
      send(:"by_#{way}", (@value * 0.5) + step, [line, step / period], (step % period).zero?)
    end
    @value = result if way == :result
  rescue IOError
    nil
  end

  def by_none(array, *) = array.size
  def by_result(array, *) = array
  def by_sum(array, *) = (@total += array) && nil
  def by_history(array, *) = (@kept << array) && nil
  def by_memo(array, key, _) = (@memo[key] ||= array + 1) && nil
  def by_reporter(array, _, is_due) = (@kept << array if is_due) && nil
  def by_state(array, *) = (@state[:weights] -= array) && nil
  def by_raise(array, _, is_due) = is_due && (@kept << array) && raise(IOError)
  def by_thread(array, *) = (@kept << on_thread { array + 1 }.value) && nil
  def by_nested(array, key, _) = (@kept << scope(key.first + 100) { (array + 1) * 2 }.sum) && nil
  def by_stream(array, *) = (@kept << stream.with { array * 3 }) && nil
  def stream = @stream ||= Cumo::CUDA::Stream.new(non_blocking: true)

  def by_named_stream(array, *)
    @kept << Cumo::DFloat.new(8).tap { Cumo::CUDA::Function.new.launch([_1, array], stream:) }
    stream.synchronize && nil
  end
end
