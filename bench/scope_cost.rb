# frozen_string_literal: true

# What a scope costs, with no GPU: `ruby bench/scope_cost.rb`. It runs the stand-in for Cumo on the fake
# driver. Where valgrind is installed it also counts instructions, which a busy machine does not change.

require "rbconfig"
require "tmpdir"

# Each case does `count` units of work, and is reported as its excess over a baseline.
module ScopeCost
  ARRAYS_IN_A_SCOPE = 20
  ROUNDS = 25
  # Valgrind is slow, so it counts this share of a round.
  COUNTED_SHARE = 5
  VOCABULARY = 50_000

  Model = Struct.new(:weights, :vocabulary)

  # The case, its baseline, and the units in a round.
  ROWS = { "an empty scope" => [:empty_scopes, :empty_blocks, 20_000],
           "an array, over calling `free` by hand" => [:scoped_arrays, :arrays_freed_by_hand, 20_000],
           "an array, with its `free`, over neither" => [:scoped_shells, :bare_shells, 20_000],
           "`keep:`, a model of 20 arrays" => [:kept_steps, :bare_steps, 1000],
           "`keep:`, with a vocabulary of 50,000" => [:kept_steps_with_words, :bare_steps_with_words, 50],
           "`state:`, a model of 20 arrays" => [:state_steps, :bare_steps, 1000],
           "`state:`, with a vocabulary of 50,000" => [:state_steps_with_words, :bare_steps_with_words, 50] }.freeze

  class << self
    def empty_scopes(count) = count.times { CumoPool.scope { nil } }
    def empty_blocks(count) = count.times { itself }
    def scoped_arrays(count) = in_groups(count) { CumoPool.scope { ARRAYS_IN_A_SCOPE.times { shell.allocate } } }
    def arrays_freed_by_hand(count) = in_groups(count) { ARRAYS_IN_A_SCOPE.times { shell.allocate.free } }
    def scoped_shells(count) = in_groups(count) { CumoPool.scope { ARRAYS_IN_A_SCOPE.times { shell } } }
    def bare_shells(count) = in_groups(count) { ARRAYS_IN_A_SCOPE.times { shell } }
    def bare_steps(count, model = plain_model) = count.times { step(model) }
    def kept_steps(count, model = plain_model) = count.times { CumoPool.scope(keep: [model]) { step(model) } }
    def state_steps(count, model = plain_model) = count.times { CumoPool.scope(state: [model]) { step(model) } }
    def bare_steps_with_words(count) = bare_steps(count, model_with_words)
    def kept_steps_with_words(count) = kept_steps(count, model_with_words)
    def state_steps_with_words(count) = state_steps(count, model_with_words)

    def report
      require_relative "../test/support/child"
      @env = Object.new.extend(TestSupport::Child).child_env(cumo: true)
      puts "| Ruby #{RUBY_VERSION} | ns | instructions |", "|---|---|---|"
      ROWS.each { |title, row| puts "| #{title} | #{child("nanoseconds", *row)} | #{instructions(*row)} |" }
    end

    # The best of many alternating rounds, as other processes only ever add time.
    def nanoseconds(*cases, units)
      work, baseline = Array.new(ROUNDS) { cases.map { time(_1, Integer(units)) } }.transpose.map(&:min)
      print((work - baseline) / Integer(units))
    end

    # Both cases warm up, so that two processes differ only in the last call.
    def once(name, *cases, units)
      cases.each { public_send(_1, Integer(units)) }
      GC.start
      GC.disable
      public_send(name, Integer(units))
      exit!(true)
    end

    private

    def plain_model = @plain_model ||= Model.new(new_weights)
    def model_with_words = @model_with_words ||= Model.new(new_weights, Array.new(VOCABULARY) { ["w#{_1}", _1] }.to_h)
    def new_weights = Array.new(ARRAYS_IN_A_SCOPE) { shell.allocate }

    # Replaces every weight, as an optimiser does.
    def step(model) = model.weights.map! { shell.allocate }.size

    # An array that has no memory yet.
    def shell = Cumo::UInt8.new(1024)
    def in_groups(count, &) = (count / ARRAYS_IN_A_SCOPE).times(&)
    def now = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :nanosecond)

    def time(name, units)
      GC.start
      start = now
      public_send(name, units)
      now - start
    end

    def child(*arguments, wrapper: [])
      ruby = [RbConfig.ruby, "-I", TestSupport::Child::LIB, "-rcumo", "-rcumo_pool"]
      output = IO.popen(@env, [*wrapper, *ruby, __FILE__, *arguments.map(&:to_s)], err: %i[child out], &:read)
      Process.last_status.success? ? output : abort(output)
    end

    def instructions(*cases, units)
      units /= COUNTED_SHARE
      work, baseline = Dir.mktmpdir do |folder|
        wrapper = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=#{folder}/out"]
        cases.map { Integer(child("once", _1, *cases, units, wrapper:)[/I\s+refs:\s+([\d,]+)/, 1].delete(",")) }
      end
      (work - baseline) / units
    rescue Errno::ENOENT
      "needs valgrind"
    end
  end
end

ARGV.empty? ? ScopeCost.report : ScopeCost.public_send(*ARGV)
