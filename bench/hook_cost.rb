# frozen_string_literal: true

# The instructions that the gem runs when Cumo allocates and frees an array, with no GPU:
# `ruby bench/hook_cost.rb`. It runs the stand-in for Cumo on the fake driver, under valgrind.

require "rbconfig"
require "tmpdir"
require_relative "../test/support/child"

# Two processes differ only in their number of pairs, which takes out loading and the first growth.
module HookCost
  PAIRS = 20_000
  SIZES = { "4 KiB" => 4096, "256 B" => 256 }.freeze
  GEM_FUNCTION = %r{^\s*([\d,]+) .*/cumo_pool\.so\]$}

  class << self
    def report
      puts "| array | instructions per pair |", "|---|---|"
      SIZES.each do |title, bytes|
        puts "| #{title} | #{(instructions(bytes, 2 * PAIRS) - instructions(bytes, PAIRS)) / PAIRS} |"
      end
    end

    private

    def instructions(bytes, pairs)
      Dir.mktmpdir do |folder|
        run("valgrind", "--tool=callgrind", "--callgrind-out-file=#{folder}/out",
            RbConfig.ruby, "-I", TestSupport::Child::LIB, "-rcumo", "-rcumo_pool",
            "-e", "#{pairs}.times { Cumo::UInt8.new(#{bytes}).allocate.free }")
        counts = run("callgrind_annotate", "--threshold=100", "#{folder}/out").scan(GEM_FUNCTION).flatten
        abort "callgrind_annotate listed no function of cumo_pool.so." if counts.empty?
        counts.sum { Integer(_1.delete(",")) }
      end
    end

    def run(*command)
      env = Object.new.extend(TestSupport::Child).child_env(cumo: true)
      output = IO.popen(env, command, err: %i[child out], &:read)
      Process.last_status.success? ? output : abort(output)
    end
  end
end

HookCost.report
