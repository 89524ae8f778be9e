# frozen_string_literal: true

require_relative "../test_helper"

# The two ways in, in a program that loads Cumo late or never.
class AutoTest < CumoPoolTest
  parallelize_me!

  AUTO = ["cumo_pool/auto"].freeze
  SMALL = { CUMO_MEMORY_POOL_LIMIT: "64MiB" }.freeze

  %i[fake none].each do |driver|
    define_method("test_without_cumo_there_is_no_cumo_constant_with_driver_#{driver}") do
      in_child(<<~RUBY, driver:, features: AUTO, env: SMALL)
        refute_predicate CumoPool, :attached?
        assert_equal "data", CumoPool.allocate(4).tap { _1.write("data") }.read
        refute_empty CumoPool.profile { CumoPool.allocate(KIB) }.to_s + CumoPool.summary
        error = assert_raises(CumoPool::OutOfMemoryError) { CumoPool.allocate(GIB) }
        assert_match(/limit/, error.message)
        assert_nil defined?(::Cumo)
      RUBY
    end
  end

  def test_it_leaves_the_driver_and_a_library_that_looks_for_cumo_alone
    assert_equal [:numo, 0], in_child(<<~RUBY, driver: :stub, features: AUTO)
      module Library
        BACK_END = defined?(::Cumo) ? ::Cumo::SFloat : :numo
      end
      class Nameless
        def self.name = raise("asked")
      end
      class Nameless; class << self; end; end
      CumoPool.attached?
      [Library::BACK_END, File.read("/proc/self/maps").scan("libcuda").size]
    RUBY
  end

  {
    "at_once" => 'require "cumo"',
    "on_another_thread" => 'Thread.new { require "cumo" }.join',
    "by_autoload" => 'Object.autoload(:Cumo, "cumo"); refute CumoPool.attached?; assert Object.autoload?(:Cumo); Cumo',
    "after_the_plain_require" => 'require "cumo_pool"; require "cumo"'
  }.each do |how, load|
    define_method("test_it_attaches_when_cumo_loads_#{how}") do
      in_child(<<~RUBY, cumo: true, features: AUTO)
        $VERBOSE = true
        #{load}
        kept = cumo_array(KIB)
        assert_equal [KIB, 0], [memory_pool.used_bytes, Cumo::StandIn.own_used_bytes]
        assert_predicate CumoPool, :attached?
        assert_equal GC.respond_to?(:config) ? 2 : 1, ObjectSpace.each_object(TracePoint).count(&:enabled?),
                     "only those on Ractor.new and GC.config are left"
      RUBY
    end
  end

  def test_it_has_all_the_methods_of_the_plain_require
    code = "CumoPool.singleton_methods.sort"
    assert_equal in_child(code), in_child(code, features: AUTO)
  end

  def test_scopes_work_once_cumo_has_loaded
    in_child(<<~RUBY, cumo: true, features: AUTO)
      assert_equal 1, CumoPool.scope { 1 }
      require "cumo"
      kept = CumoPool.scope { cumo_array(MIB) && cumo_array(KIB) }
      assert_equal KIB, memory_pool.used_bytes
    RUBY
  end

  def test_it_attaches_to_a_cumo_that_is_there
    in_child(<<~RUBY, cumo: true, features: ["cumo", *AUTO])
      kept = cumo_array(KIB)
      assert_equal [KIB, 0], [memory_pool.used_bytes, Cumo::StandIn.own_used_bytes]
    RUBY
  end

  def test_errors_become_cumos_and_one_rescue_catches_both
    in_child(<<~RUBY, cumo: true, features: AUTO, env: SMALL)
      def errors
        driver.inject(:cuMemAllocManaged)
        [assert_raises(CumoPool::DriverError) { CumoPool.allocate(MIB) },
         assert_raises(CumoPool::OutOfMemoryError) { CumoPool.allocate(GIB) }]
      end
      assert_equal [CumoPool::DriverError, CumoPool::OutOfMemoryError], errors.map(&:class)
      require "cumo"
      GC.compact
      assert_equal [Cumo::CUDA::RuntimeError, Cumo::CUDA::OutOfMemoryError], errors.map(&:class)
      refute_operator CumoPool::OutOfMemoryError, :===, errors.first
      refute_operator Class.new(CumoPool::OutOfMemoryError), :===, errors.last
    RUBY
  end

  def test_the_plain_require_declares_the_pool_even_after_auto
    assert_equal KIB, in_child("kept = CumoPool.allocate(KIB); memory_pool.used_bytes", features: [*AUTO, "cumo_pool"])
  end

  def test_after_the_plain_require_a_missing_constant_names_the_cause_and_the_cure
    in_child(<<~'RUBY', cumo: true, features: ["cumo_pool"])
      error = assert_raises(NameError) { Cumo::SFloat }
      assert_equal [:SFloat, Cumo], [error.name, error.receiver]
      assert_match(%r{Cumo::SFloat.*Cumo is not loaded.*"cumo/narray".*"cumo_pool/auto"}, error.message)
      assert_match(/auto_test\.rb/, error.backtrace.first)
      assert_match(/Cumo is not loaded/, assert_raises(NameError) { Cumo::CUDA::Runtime }.message)
      require "cumo"
      refute_match(/cumo_pool/, assert_raises(NameError) { Cumo::Absent }.message)
    RUBY
  end
end
