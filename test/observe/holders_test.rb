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
    expected = ["$list → Node → … → Node → data → 19,999 × Buffer[1 B], 19.5 KiB",
                "$list → Node → data → 1 × Buffer[1 B], 1 B"]
    assert_equal expected, holders(<<~RUBY)
      Node = Struct.new(:data, :rest)
      $list = 20_000.times.reduce(nil) { |rest, _| Node.new(CumoPool.allocate(1), rest) }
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
