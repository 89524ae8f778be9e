# frozen_string_literal: true

# Builds a random graph of objects in nested scopes, and keeps its own account of the edges and of
# who owns what. After each scope, exactly what the account says must have been freed.
class ScopeModel
  Pair = Struct.new(:left, :right)
  RECORD = RUBY_VERSION < "3.2" ? Struct.new(:field) : Data.define(:field)
  Abort = Class.new(StandardError)

  STEPS = { make_array: 8, make_view: 3, make_buffer: 2, make_holder: 6, link: 8, drop_garbage: 2, keep: 1,
            freeze_one: 1, collect: 1, nest: 3 }.flat_map { |step, weight| [step] * weight }.freeze
  DEEPEST = 4

  def initialize(seed)
    @seed = seed
    @random = Random.new(seed)
    @objects = [[]]
    @edges = Hash.new { |edges, object| edges[object] = [] }.compare_by_identity
    @owners, @bases, @freed = Array.new(3) { {}.compare_by_identity }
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
  def keep = reach([CumoPool.keep(pick)]).each { disown(_1) }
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
    return if from.frozen? || from.is_a?(Proc) || from.is_a?(Module)

    @edges[from] << (to = pick)
    from.is_a?(Array) && @random.rand(2).zero? ? from << to : from.instance_variable_set("@v#{@edges[from].size}", to)
  end

  def collect
    return GC.compact if @random.rand(16).zero?

    GC.start(full_mark: @random.rand(8).zero?, immediate_sweep: false)
  end

  def nest
    return if @scopes.size == DEEPEST

    roots = Array.new(@random.rand(3)) { pick }
    @scopes << Object.new
    settle([CumoPool.scope(keep: roots) { play }, *roots])
  rescue Abort
    members(@scopes.pop).each { disown(_1) }
  ensure
    verify
  end

  def play
    @random.rand(20).times { send(STEPS.sample(random: @random)) }
    @random.rand(8).zero? ? raise(Abort) : pick
  end

  def settle(roots)
    scope = @scopes.pop
    reach(members(scope).select(&:frozen?)).each { disown(_1) }
    reach(roots).each { @owners[_1] = @scopes.last if @owners[_1].equal?(scope) }
    members(scope).each do |item|
      @freed[item] = true unless @bases.key?(item)
      disown(item)
    end
  end

  def reach(roots)
    seen = {}.compare_by_identity
    until roots.empty?
      object = roots.pop
      roots.concat(@edges[object]) unless seen.key?(object)
      seen[object] = true
    end
    seen.keys
  end

  def verify
    wrong = @owners.keys.index { freed?(_1) != @freed.key?(base(_1)) }
    raise "SCOPE_SEED=#{@seed}: item #{wrong} is wrongly #{states(@owners.keys[wrong]).first}" if wrong
  end
end
