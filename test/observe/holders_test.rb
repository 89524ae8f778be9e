# frozen_string_literal: true

require_relative "../test_helper"

class HoldersTest < CumoPoolTest
  def holders(code) = in_child("#{code}\nCumoPool.holders.map(&:to_s)", cumo: true, wrapper: %w[env RUBYOPT=-w])

  def test_each_kind_of_root_is_named
    expected = ["$cache → Hash → 120 × SFloat[256], 120 KiB", "App::TABLE → Array → 2 × Buffer[4 KiB], 8 KiB",
                "App.@model → Object → @weights → 1 × UInt8[7168], 7 KiB", "App.@@shared → 1 × UInt8[6144], 6 KiB",
                "Thread.main[:batch] → 1 × UInt8[5120], 5 KiB", "local → Pair → left → 1 × UInt8[4096], 4 KiB",
                "@own → 1 × UInt8[3072], 3 KiB", "CALLBACK → Proc → captured → 1 × UInt8[2048], 2 KiB",
                "App → 1 × UInt8[1024], 1 KiB"]
    assert_equal expected, holders(<<~RUBY)
      $cache = 120.times.to_h { [_1, Cumo::SFloat.zeros(256)] }
      module App
        TABLE = Array.new(2) { CumoPool.allocate(4 * KIB) }
        @model = Object.new.tap { _1.instance_variable_set(:@weights, Cumo::UInt8.zeros(7 * KIB)) }
        @@shared = Cumo::UInt8.zeros(6 * KIB)
        private_constant const_set(:HIDDEN, Cumo::UInt8.zeros(KIB)) && :HIDDEN
        def self.closure(captured) = -> { captured }
      end
      Pair = Struct.new(:left, :right)
      Thread.current[:batch] = cumo_array(5 * KIB)
      local = Pair.new(cumo_array(4 * KIB))
      local.right = local
      @own = cumo_array(3 * KIB)
      CALLBACK = App.closure(cumo_array(2 * KIB))
    RUBY
  end

  def test_another_threads_stack_is_a_root
    assert_match(/\Athe stack of Thread "loader" → .*1 × UInt8\[1024\], 1 KiB\z/, holders(<<~RUBY).join("\n"))
      def self.hold(_array) = sleep
      thread = Thread.new { hold(cumo_array(KIB)) }
      thread.name = "loader"
      Thread.pass until thread.stop?
    RUBY
  end

  def test_an_array_counts_once_by_its_shortest_path_and_only_while_it_has_memory
    assert_equal ["$near → Array → 1 × UInt8[1024], 1 KiB"], holders(<<~RUBY)
      $far = [[cumo_array(KIB)]]
      $near = [$far[0][0], Cumo::UInt8.new(MIB), cumo_array(MIB).tap(&:free), CumoPool.allocate(MIB).tap(&:free)]
      garbage { cumo_array(MIB) }
    RUBY
  end

  def test_a_long_chain_folds_into_one_path
    assert_equal ["$list → Node → … → 20,000 × Buffer[1 B], 19.5 KiB"], holders(<<~RUBY)
      Node = Struct.new(:data, :rest)
      $list = 20_000.times.reduce(nil) { |rest, _| Node.new(CumoPool.allocate(1), rest) }
    RUBY
  end

  def test_a_graph_of_many_classes_is_one_holder
    expected = ["$losses → Array → Variable → … → 330 × Buffer[1 KiB], 330 KiB",
                "$weights → 1 × Buffer[200 KiB], 200 KiB"]
    assert_equal expected, holders(<<~RUBY)
      Variable = Struct.new(:data, :creator)
      functions = %w[Add Mul Exp Log Dot Sum Max Neg].map { Object.const_set(_1, Struct.new(:inputs, :saved)) }
      $weights = CumoPool.allocate(200 * KIB)
      $losses = Array.new(10) do |step|
        (functions.rotate(step) * 2).reduce(Variable.new(CumoPool.allocate(KIB))) do |input, function|
          Variable.new(CumoPool.allocate(KIB), function.new([input], CumoPool.allocate(KIB)))
        end
      end
    RUBY
  end

  def test_so_is_one_whose_nodes_all_differ_in_class_but_not_what_lies_beside_it
    expected = ["$run → Run → history → Array → … → 80 × Buffer[1 KiB], 80 KiB",
                "$run → Run → weights → 1 × Buffer[50 KiB], 50 KiB"]
    assert_equal expected, holders(<<~RUBY)
      Run = Struct.new(:history, :weights)
      nodes = %w[Add Mul Exp Log Dot Sum Max Neg].map { Object.const_set(_1, Struct.new(:input, :value)) }
      graphs = ->(step) { nodes.rotate(step).reduce(nil) { |input, node| node.new(input, CumoPool.allocate(KIB)) } }
      $run = Run.new(Array.new(10, &graphs), CumoPool.allocate(50 * KIB))
    RUBY
  end

  def test_a_view_that_pins_a_large_base_is_shown_as_that
    expected = ["$heads → Array → a view → 3 × UInt8[8192], 24 KiB, pinned by views of 64 B",
                "$whole → a view → 1 × UInt8[4096], 4 KiB"]
    assert_equal expected, holders(<<~RUBY)
      $heads = Array.new(3) { cumo_array(8 * KIB)[0...16] }
      $heads << $heads.last[0..]
      $whole = cumo_array(4 * KIB)[0..]
    RUBY
  end

  def test_a_base_that_is_held_anyway_is_not_charged_to_its_view
    assert_equal ["$far → Array → Array → 1 × UInt8[8192], 8 KiB"], holders(<<~RUBY)
      $far = [[cumo_array(8 * KIB)]]
      $head = $far[0][0][0...16]
    RUBY
  end

  def test_odd_objects_and_autoloads_are_left_alone
    assert_equal ["Lazy::BARE → Bare → @data → 1 × Buffer[8 B], 8 B"], holders(<<~RUBY)
      class Bare < BasicObject
        def initialize(data) = @data = data
      end
      module Lazy
        autoload :Absent, "absent"
        BARE = Bare.new(CumoPool.allocate(8))
        def self.name = raise
        def self.constants = raise
      end
    RUBY
  end

  def test_control_characters_in_a_name_are_escaped
    assert_equal ['Pair → \e[2J → 1 × Buffer[8 B], 8 B'], holders(<<~'RUBY').map { _1.delete_prefix("$pair → ") }
      Pair = Struct.new(:"\e[2J")
      $pair = Pair.new(CumoPool.allocate(8))
    RUBY
  end

  def test_it_works_without_cumo_and_keeps_nothing_alive
    in_child(<<~RUBY)
      garbage do
        $kept = [CumoPool.allocate(MIB)]
        $holders = CumoPool.holders
        $kept.clear
      end
      GC.start
      assert_equal [{ path: %w[$kept Array], contents: { "Buffer[1 MiB]" => 1 }, count: 1, bytes: MIB }],
                   $holders.map(&:to_h)
      assert_equal 0, CumoPool.stats[:used_bytes]
    RUBY
  end
end
