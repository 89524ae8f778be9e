# frozen_string_literal: true

require_relative "holders"

# Builds a random graph of objects in nested scopes, and keeps its own account of the edges and of
# who owns what. After each scope, exactly what the account says must have been freed.
class ScopeModel
  Pair = Struct.new(:left, :right)
  RECORD = RUBY_VERSION < "3.2" ? Struct.new(:field) : Data.define(:field)
  Abort = Class.new(StandardError)

  STEPS = { make_array: 8, make_view: 3, make_buffer: 2, make_holder: 6, link: 8, drop_garbage: 2, keep: 1,
            freeze_one: 1, collect: 1, nest: 3, make_native_holder: 2, use_elsewhere: 2, make_elsewhere: 1,
            unlink: 2 }.flat_map { |step, weight| [step] * weight }.freeze
  DEEPEST = 4

  def initialize(seed)
    @seed = seed
    @random = Random.new(seed)
    @objects = [[]]
    @edges = Hash.new { |edges, object| edges[object] = [] }.compare_by_identity
    @owners, @bases, @freed, @kept, @shared, @foreign, @natives = Array.new(7) { {}.compare_by_identity }
    @stream = TestSupport.driver.create_stream if Cumo.const_defined?(:StandIn)
    @scopes = []
  end

  # Returns how many were freed, and how many were not.
  def run
    3.times { nest }
    [@freed.size, @owners.size - @freed.size]
  end

  private

  def pick(objects = @objects) = objects.last(24).sample(random: @random)
  def base(item) = @bases.fetch(item, item)
  def usable_arrays = @owners.keys.grep(Cumo::NArray).reject { @freed[base(_1)] }
  def make_array = adopt(fresh)
  def make_buffer = adopt(CumoPool.allocate(64))
  def drop_garbage = 5.times { fresh.view }
  def freeze_one = pick(@owners.keys).freeze
  def keep = reach([CumoPool.keep(pick)]).each { @kept[_1] = true }
  def disown(item) = @owners.key?(item) && (@owners[item] = nil)
  def members(scope) = @owners.keys.select { @owners[_1].equal?(scope) }

  def adopt(item)
    @owners[item] = @scopes.last
    @objects << item
  end

  def make_view
    source = pick(usable_arrays) or return
    adopt(view = source.view)
    @edges[view] << (@bases[view] = base(source))
  end

  def make_holder
    held = pick
    opaque = [-> { held }, Class.new.tap { _1.instance_variable_set(:@held, held) }]
    open = [[held], { held: }, {}.compare_by_identity.tap { _1[held] = 0 }, Pair.new(0, held), RECORD.new(held)]
    open.each { @edges[_1] << held }
    @objects << [*opaque, *open, Object.new, +""].sample(random: @random)
  end

  # To any object at all, so cycles are common.
  def link
    from = pick
    return if from.frozen? || from.is_a?(Proc) || from.is_a?(Module) || @natives.key?(from)

    @edges[from] << (to = pick)
    from.is_a?(Array) && @random.rand(2).zero? ? from << to : from.instance_variable_set("@v#{@edges[from].size}", to)
  end

  def unlink
    from = pick(@objects.grep(Array).reject(&:frozen?)) or return
    gone = from.pop
    @edges[from].delete_at(@edges[from].index { _1.equal?(gone) }) if gone
  end

  # A holder with a stack may spare more, by a stale address. So it stays out of the graph.
  def make_native_holder
    kind = NativeHolders::KINDS.sample(random: @random)
    return check_alone(kind) if kind.end_with?("thread", "fiber", "local")

    held = pick(@owners.keys.grep(Cumo::NArray)) or return
    @objects << (holder = NativeHolders.send(kind, held))
    @natives[holder] = [held]
  end

  def check_alone(kind)
    held = nil
    Fiber.new { CumoPool.scope { NativeHolders.send(kind, held = fresh) }.then { _1.kill if _1.is_a?(Thread) } }.resume
    raise "SCOPE_SEED=#{@seed}: a #{kind} lost its array" if freed?(held)
  end

  def elsewhere(&)
    case @random.rand(@stream ? 4 : 3)
    when 0 then on_thread(&).value
    when 1 then Fiber.new(&).resume
    when 2 then in_trap(&)
    else on_stream(@stream, &)
    end
  end

  def use_elsewhere
    array = pick(usable_arrays) or return
    elsewhere { array.to_binary }
    @shared[array] = @shared[base(array)] = true
  end

  def make_elsewhere
    array = @random.rand(2).zero? ? in_trap { fresh } : on_thread { fresh }.value
    adopt(array)
    @owners[array] = nil
    @foreign[array] = true
  end

  def collect
    return GC.compact if @random.rand(16).zero?

    GC.start(full_mark: @random.rand(8).zero?, immediate_sweep: false)
  end

  def nest
    return if @scopes.size == DEEPEST

    roots = Array.new(@random.rand(3)) { pick }
    state = Array.new(@random.rand(3)) { pick }
    earlier = reach(state.dup, natives: false).select { @owners.key?(_1) && !@freed[_1] && !@foreign[_1] }
    @scopes << Object.new
    settle([CumoPool.scope(keep: roots, state:) { play }, *roots, *state], earlier)
  rescue Abort
    members(@scopes.pop).each { disown(_1) }
  ensure
    verify
  end

  def play
    @random.rand(20).times { send(STEPS.sample(random: @random)) }
    @random.rand(8).zero? ? raise(Abort) : pick
  end

  def settle(roots, earlier)
    scope = @scopes.pop
    all = members(scope) + earlier
    reach(all.select { (_1.frozen? || @shared[_1]) && !@kept[_1] }).each { @kept[_1] = true }
    spared = reach(roots).each_with_object({}.compare_by_identity) { |item, set| set[item] = true }
    all.each { @freed[_1] = true unless @bases.key?(_1) || @kept[_1] || spared[_1] }
    members(scope).each { @owners[_1] = (@scopes.last if spared[_1]) }
  end

  def reach(roots, natives: true)
    seen = {}.compare_by_identity
    until roots.empty?
      object = roots.pop
      roots.concat(@edges[object], (@natives[object] if natives) || []) unless seen.key?(object)
      seen[object] = true
    end
    seen.keys
  end

  def verify
    wrong = @owners.keys.index { freed?(_1) != @freed.key?(base(_1)) }
    raise "SCOPE_SEED=#{@seed}: item #{wrong} is wrongly #{states(@owners.keys[wrong]).first}" if wrong
  end
end
