# frozen_string_literal: true

# What a scope costs, with no GPU: `ruby bench/scope_cost.rb`. It runs the stand-in for Cumo on the fake
# driver. Where valgrind is installed it also counts instructions, which a busy machine does not change.

require "rbconfig"
require "tmpdir"

# Each case does `count` units of work, and is reported as its excess over a baseline.
module ScopeCost
  ARRAYS_IN_A_SCOPE = 20
  TIMED_UNITS = 20_000
  COUNTED_UNITS = 4000
  ROUNDS = 25

  # The case, its baseline, and the target in nanoseconds.
  ROWS = { "an empty scope" => [:empty_scopes, :empty_blocks, 1000],
           "an array, over calling `free` by hand" => [:scoped_arrays, :arrays_freed_by_hand, 150],
           "an array, with its `free`, over neither" => [:scoped_shells, :bare_shells, 150] }.freeze

  class << self
    def empty_scopes(count) = count.times { CumoPool.scope { nil } }
    def empty_blocks(count) = count.times { itself }
    def scoped_arrays(count) = in_groups(count) { CumoPool.scope { ARRAYS_IN_A_SCOPE.times { shell.allocate } } }
    def arrays_freed_by_hand(count) = in_groups(count) { ARRAYS_IN_A_SCOPE.times { shell.allocate.free } }
    def scoped_shells(count) = in_groups(count) { CumoPool.scope { ARRAYS_IN_A_SCOPE.times { shell } } }
    def bare_shells(count) = in_groups(count) { ARRAYS_IN_A_SCOPE.times { shell } }

    def report
      require_relative "../test/support/child"
      @env = Object.new.extend(TestSupport::Child).child_env(cumo: true)
      puts "| Ruby #{RUBY_VERSION} | ns | target | instructions |", "|---|---|---|---|"
      ROWS.each do |title, (work, baseline, target)|
        puts "| #{title} | #{child("nanoseconds", work, baseline)} | #{target} | #{instructions(work, baseline)} |"
      end
    end

    # The best of many alternating rounds, as other processes only ever add time.
    def nanoseconds(*cases)
      work, baseline = Array.new(ROUNDS) { cases.map { time(_1) } }.transpose.map(&:min)
      print((work - baseline) / TIMED_UNITS)
    end

    # Every case warms up, so that two processes differ only in the last call.
    def once(name)
      ROWS.each_value { |row| row.first(2).each { public_send(_1, COUNTED_UNITS) } }
      GC.start
      GC.disable
      public_send(name, COUNTED_UNITS)
      exit!(true)
    end

    private

    # An array that has no memory yet.
    def shell = Cumo::UInt8.new(1024)
    def in_groups(count, &) = (count / ARRAYS_IN_A_SCOPE).times(&)
    def now = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :nanosecond)

    def time(name)
      GC.start
      start = now
      public_send(name, TIMED_UNITS)
      now - start
    end

    def child(*arguments, wrapper: [])
      ruby = [RbConfig.ruby, "-I", TestSupport::Child::LIB, "-rcumo", "-rcumo_pool"]
      output = IO.popen(@env, [*wrapper, *ruby, __FILE__, *arguments.map(&:to_s)], err: %i[child out], &:read)
      Process.last_status.success? ? output : abort(output)
    end

    def instructions(*cases)
      work, baseline = Dir.mktmpdir do |folder|
        wrapper = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=#{folder}/out"]
        cases.map { Integer(child("once", _1, wrapper:)[/I\s+refs:\s+([\d,]+)/, 1].delete(",")) }
      end
      (work - baseline) / COUNTED_UNITS
    rescue Errno::ENOENT
      "needs valgrind"
    end
  end
end

ARGV.empty? ? ScopeCost.report : ScopeCost.public_send(*ARGV)
