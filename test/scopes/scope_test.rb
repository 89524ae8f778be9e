# frozen_string_literal: true

require_relative "../test_helper"
require_relative "guide"
require_relative "rules"

# The shared tests of scopes, and those that need the fake driver or a Cumo of another shape.
class ScopeTest < CumoPoolTest
  include ScopeRules
  include GuideChecks

  parallelize_me!

  LEAK = "once_proved { |list| CumoPool.scope { list << fresh and nil } }"

  %i[symbolic no_plt static].each do |link|
    define_method("test_it_works_in_a_#{link}_link") do
      with_cumo("assert_equal [[:freed], 0], [states(#{LEAK}), memory_pool.used_bytes]",
                cumo: { link: }, stderr: link == :static ? /stays on its own pool/ : /\A\z/)
    end
  end

  def test_where_uses_cannot_be_seen_it_frees_only_by_collecting_and_still_lowers_the_peak
    code = "100.times { SCOPE.call { 10.times { cumo_array(4 * MIB) } } }; CumoPool.stats[:peak_used_bytes]"
    scoped, plain = ["CumoPool.method(:scope)", "->(&it) { it.call }"].map do |scope|
      with_cumo("assert_equal [:live], states(#{LEAK}); SCOPE = #{scope}; #{code}", cumo: { link: :inline_checks })
    end
    assert_operator scoped, :<, plain / 2
  end

  def test_without_cumo_it_frees_buffers_and_loads_nothing
    in_child(<<~RUBY, driver: :none, features: FEATURES - ["cumo"])
      Cumo.autoload(:NArray, "a_file_that_is_missing")
      made = once_proved { |list| CumoPool.scope(keep: Object.new) { list << CumoPool.allocate(8) and nil } }
      assert_equal [[:freed], :value], [states(made), CumoPool.keep(:value)]
    RUBY
  end

  def test_cumo_may_load_after_the_first_scope_or_inside_one
    with_cumo(<<~RUBY, features: FEATURES - ["cumo"])
      made = []
      CumoPool.scope { require "cumo" and made.push(fresh).size }
      assert_equal %i[live freed], states(made, #{LEAK})
    RUBY
  end

  def test_a_missing_block_and_a_bad_setting_are_named
    assert_match(/needs a block/, assert_raises(ArgumentError) { CumoPool.scope }.message)
    with_cumo("assert_equal [:freed], states(#{LEAK})",
              env: { CUMO_MEMORY_POOL_SCOPE: "chek" }, stderr: /\Acumo_pool: .*SCOPE="chek".*CHECK.*\n\z/)
    with_cumo("assert_equal [[:live], 0], [states(#{LEAK}), collections]", env: { CUMO_MEMORY_POOL_SCOPE: "off" })
  end

  def test_it_honours_gc_disable
    with_cumo("GC.disable; assert_equal [[:live], 0], [states(#{LEAK}), collections]")
  end

  def test_on_a_large_heap_an_enclosing_scope_proves_the_inner_ones_and_their_escapes_stay_right
    with_cumo(<<~RUBY)
      $heap = Array.new(400_000) { |index| index.to_s }
      3.times { GC.start }
      step = lambda do
        escaped = []
        CumoPool.scope { fresh and nil }
        CumoPool.scope { escaped << fresh and nil }
        escaped.last.to_a
      end
      answers = []
      assert_operator collections_in { 20.times { answers << CumoPool.scope(&step) } }, :<=, CLEAN_RUNS + 1
      assert_equal [[NUMBERS], 0], [answers.uniq, memory_pool.used_bytes]
    RUBY
  end

  def test_a_buffers_declared_use_outlasts_its_scope
    in_child(<<~RUBY)
      pool, other = CumoPool::Pool.new(kind: :device), CumoPool::Stream.new
      12.times do
        address = CumoPool.scope { pool.allocate(KIB).use_on(other).address.tap { driver.fill(_1, KIB, 1, stream: other) } }
        refute_equal address, pool.allocate(KIB).then { |buffer| buffer.address.tap { buffer.free } }
        other.synchronize
      end
    RUBY
  end

  def test_an_interrupt_while_it_frees_loses_no_array_of_the_programs
    with_cumo(<<~RUBY, features: ["timeout", *FEATURES])
      model, checkpoints = { weights: fresh }, []
      40.times do
        Timeout.timeout(0.002) do
          loop { CumoPool.scope(state: model) { 100.times { cumo_array(KIB) } and model[:weights] += 0 and nil } }
        end
      rescue Timeout::Error
        checkpoints << model[:weights]
      end
      assert_equal [NUMBERS], checkpoints.map(&:to_a).uniq
    RUBY
  end

  def test_a_forked_child_frees_only_what_its_own_scopes_made
    in_child(<<~RUBY, driver: :host, features: FEATURES - ["cumo"])
      pid = nil
      inherited = once_proved { |list| CumoPool.scope { list << CumoPool.allocate(8) and list.is_a?(Array) && pid = fork } }
      own = once_proved { |list| CumoPool.scope { list << CumoPool.allocate(8) and nil } }
      exit!(states(inherited, own) == %i[live freed]) unless pid
      assert_equal [true, [:freed]], [Process.wait2(pid).last.success?, states(inherited)]
    RUBY
  end

  def test_an_abandoned_fibers_scope_ends_with_it
    with_cumo(<<~RUBY)
      200.times { Fiber.new { CumoPool.scope { CumoPool.scope { cumo_array(MIB) && Fiber.yield } } }.resume }
      2.times { GC.start }
      assert_operator memory_pool.used_bytes, :<=, 2 * MIB
      assert_equal [:freed], states(#{LEAK})
    RUBY
  end

  def test_exit_is_silent_from_inside_a_scope
    with_cumo("CumoPool.scope { $kept = [fresh, fresh.view, CumoPool.allocate(8), CumoPool.scope { fresh }]; exit }")
  end

  def test_the_check_names_a_rare_escape_and_a_late_keep_and_counts_after_minitest
    report = /\A(cumo_pool: the scope at \S+ lets a Cumo::DFloat\[128\] out\..*\n){3}tests ran\n.*: 11; .* out: 3\n\z/
    with_cumo(<<~RUBY, features: [], env: { CUMO_MEMORY_POOL_SCOPE: "check" }, stderr: report)
      Warning[:experimental] = false
      at_exit { warn "tests ran" }
      #{FEATURES}.each { require _1 }
      late = nil
      CumoPool.scope { (late = fresh).size }
      assert_equal %i[live live], states(CumoPool.keep(late), #{LEAK})
      assert_equal NUMBERS, ractor_value(Ractor.new { [].tap { |out| CumoPool.scope { out << fresh and nil } }.first.to_a })
    RUBY
  end

  def test_a_control_character_in_a_files_name_is_escaped
    with_cumo('eval("CumoPool.scope { break }", nil, "a\e[2J\nb.rb")', stderr: /\A[^\e\n]*a\\u\{1b\}\[2J\\nb\.rb.*\n\z/)
  end
end
