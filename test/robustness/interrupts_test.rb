# frozen_string_literal: true

require_relative "../test_helper"

# No interrupt aborts the process, whatever error the extension is raising.
class InterruptsTest < CumoPoolTest
  parallelize_me!

  # One of each class, from each way of raising: the core's, an argument's, a conversion's and a hook's.
  ERRORS = <<~RUBY.gsub(/(?<=[,{])\n/, " ").gsub("\n", "; ")
    buffer, freed, closed = CumoPool.allocate(8), CumoPool.allocate(8).tap(&:free), CumoPool::Stream.new.tap(&:close)
    pool = CumoPool::Pool.new(kind: :device).tap { $held = _1.allocate(8) }
    scoped = Array.new(9) { |run| [].tap { |out| CumoPool.scope { cumo_array(KIB).then { out << _1 if run == 8 } and nil } } }.last.first
    errors = {
      IndexError => -> { buffer.read(100, 100) }, ArgumentError => -> { CumoPool.allocate(-1) },
      TypeError => -> { buffer.copy_from(:none) }, CumoPool::FreedError => -> { [freed.method(:read), scoped.method(:to_a)].sample.call },
      CumoPool::ClosedError => -> { closed.synchronize }, CumoPool::Error => -> { pool.close },
      CumoPool::OutOfMemoryError => -> { CumoPool.with_limit(0) { rand(2).zero? ? cumo_array(KIB) : CumoPool.allocate(8) } },
      CumoPool::DriverError => -> { driver.inject(:cuStreamCreate) { CumoPool::Stream.new } } }
  RUBY

  # Each arrives in the exception's `initialize`, where the extension has to call a method.
  WAYS = {
    kill: "assert_nil Thread.new { $interrupt = -> { Thread.current.kill }; fail.call }.value",
    timeout: "assert_raises(Timeout::Error) { Timeout.timeout(0.01) { $interrupt = -> { sleep }; fail.call } }",
    throw: "catch(:out) { $interrupt = -> { throw :out }; fail.call; flunk }",
    exit: "assert_raises(SystemExit) { $interrupt = -> { exit }; fail.call }"
  }.freeze

  WAYS.each do |name, way|
    define_method("test_a_#{name}_while_each_error_is_made") do
      in_child(ERRORS + <<~RUBY, cumo: true, features: %w[timeout cumo cumo_pool])
        StandardError.prepend(Module.new { def initialize(*) = super.then { $interrupt&.tap { $interrupt = nil }&.call } })
        errors.each do |error, fail|
          assert_operator error, :===, (fail.call rescue $!)
          6.times { #{way} }
        end
        check_invariants
      RUBY
    end
  end

  def test_exit_beside_threads_that_keep_raising
    5.times do
      in_child(<<~RUBY)
        buffer = CumoPool.allocate(8)
        2.times { Thread.new { loop { buffer.read(100, 100) rescue nil } } }
        sleep 0.05
      RUBY
    end
  end
end
