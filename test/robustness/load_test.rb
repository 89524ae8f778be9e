# frozen_string_literal: true

require_relative "../test_helper"

# Blocks keep their contents whatever else the process is doing. A failure names its seed: pass it as
# `--seed` to get the same programs again.
class LoadTest < CumoPoolTest
  parallelize_me!

  PROGRAM = File.join(__dir__, "program.rb")

  %i[fake cuda11 no_concurrent_access].each do |driver|
    define_method("test_one_thread_on_the_#{driver}_driver") do
      under_load("Program.new(SEED).run(6000).finish.checks", driver:)
    end
  end

  def test_threads_that_free_each_others_blocks
    under_load(<<~RUBY)
      shared = { allocators: Program.allocators, mailbox: Queue.new }
      Array.new(4) { |i| Thread.new { Program.new(SEED + i, **shared).run(2000).finish.checks } }.sum(&:value)
    RUBY
  end

  def test_callers_of_the_c_api_that_run_without_the_gvl
    under_load(<<~RUBY)
      require "#{__dir__}/c_table"
      native = Array.new(3) { |i| Thread.new { Robustness::CTable.new.churn(SEED + i, 1500) } }
      Program.new(SEED, calm: 1 << 60).run(1500).finish.checks + native.sum(&:value)
    RUBY
  end

  def test_ractors
    under_load(<<~RUBY)
      Warning[:experimental] = false
      # Ruby 3.4 can crash if it collects a Ractor whose thread is still ending, so a constant holds them.
      RACTORS = Array.new(3) { Ractor.new(SEED + _1) { |seed| Program.new(seed).run(2000).finish.checks } }
      RACTORS.sum { _1.respond_to?(:value) ? _1.value : _1.take }
    RUBY
  end

  def test_a_collection_at_every_allocation
    under_load(<<~RUBY)
      program = Program.new(SEED).run(500)
      GC.stress = 1 # minor ones
      program.run(150)
      GC.stress = false
      program.finish.checks
    RUBY
  end

  def test_compaction_while_other_threads_are_in_the_driver
    under_load(<<~RUBY)
      skip "this Ruby cannot compact" unless GC.respond_to?(:compact)
      threads = Array.new(2) { |i| Thread.new { Program.new(SEED + i).run(1500).finish.checks } }
      8.times { GC.compact.then { Thread.pass } }
      threads.sum(&:value)
    RUBY
  end

  def test_threads_killed_at_any_point
    under_load(<<~RUBY)
      programs = Array.new(3) { Program.new(SEED + _1) }
      random = Random.new(SEED)
      40.times do
        threads = programs.map { |program| Thread.new { program.run(1 << 30) } }
        sleep random.rand(0.005)
        threads.each(&:kill).each(&:join)
        driver.finish
      end
      programs.sum { _1.run(200).finish.checks }
    RUBY
  end

  def test_timeouts_at_any_point
    under_load(<<~RUBY)
      require "timeout"
      program = Program.new(SEED)
      40.times { assert_raises(Timeout::Error) { Timeout.timeout(0.002) { program.run(1 << 30) } } }
      program.run(500).finish.checks
    RUBY
  end

  def test_signal_handlers_that_use_the_gem_too
    under_load(<<~RUBY)
      allocators, handled = Program.allocators, 0
      trap(:USR1) do
        next if handled >= 100 # or else a slow machine never gets out of the handlers
        buffers = [CumoPool, *allocators].map { _1.allocate(700).write("s" * 700) }
        raise "corrupt in a handler" unless buffers.all? { _1.read == "s" * 700 }
        buffers.each(&:free)
      rescue Cumo::CUDA::OutOfMemoryError, Cumo::CUDA::RuntimeError => e
        raise unless e.message.start_with?("out of memory")
      ensure
        handled += 1
      end
      sender = spawn("while kill -USR1 \#{Process.pid}; do sleep 0.002; done", err: File::NULL)
      program = Program.new(SEED, allocators:)
      program.run(500) while handled < 100
      trap(:USR1, "IGNORE")
      Process.kill(:KILL, sender)
      program.finish.checks
    RUBY
  end

  def test_while_profiling_and_tracing
    under_load(<<~RUBY)
      work = -> { Array.new(2) { |i| Thread.new { Program.new(SEED + i).run(1500).finish.checks } }.sum(&:value) }
      CumoPool.trace(File::NULL) { CumoPool.profile(&work) }.value
    RUBY
  end

  private

  # The code gives the number of blocks that it checked.
  def under_load(code, **options)
    checks = in_child(<<~RUBY, cumo: { flavour: :newest }, features: ["cumo", "cumo_pool", PROGRAM], **options)
      Program, SEED = Robustness::Program, #{Minitest.seed}
      begin
        #{code}
      end.tap { check_invariants }
    RUBY
    assert_operator checks, :>, 100
  end
end
