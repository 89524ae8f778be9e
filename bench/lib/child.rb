# frozen_string_literal: true

require "rbconfig"
require "tempfile"
require_relative "bench"

module Bench
  # One finished child process. A crash or a hang is a result here, not an exception.
  class Child
    # Several times the slowest process: stock Cumo beside a large heap takes about 20 s.
    DEFAULT_SECONDS = 90
    # Enough of a crash report to hold its cause.
    REPORTED_LINES = 3

    attr_reader :output, :errors, :failure

    def self.ruby(*arguments, **options) = new(RbConfig.ruby, *arguments, **options)

    def initialize(*command, env: {}, seconds: Bench.count_option("BENCH_TIMEOUT", DEFAULT_SECONDS))
      Tempfile.create("bench") do |out|
        Tempfile.create("bench") do |err|
          status = wait(start(env, command, out:, err:, in: File::NULL), seconds)
          @output, @errors = [out, err].map { |file| File.read(file.path, encoding: "UTF-8").scrub }
          @timed_out = status.nil?
          @failure = status ? explain(status) : "killed after #{seconds} s (BENCH_TIMEOUT)"
        end
      end
    rescue SystemCallError => e
      @output = @errors = ""
      @failure = e.message
    end

    def timed_out? = @timed_out

    private

    # Cumo is not in the Gemfile, so a bundled child could not find it.
    def start(env, command, **streams)
      inherited = defined?(Bundler) ? Bundler.unbundled_env : ENV.to_h
      Process.spawn(inherited.merge(env).compact, [command.first] * 2, *command.drop(1),
                    unsetenv_others: true, **streams)
    end

    def wait(pid, seconds)
      waiter = Process.detach(pid)
      waiter.join(seconds)&.value
    ensure
      if waiter.alive?
        Process.kill(:KILL, pid)
        waiter.join
      end
    end

    def explain(status)
      return if status.success?

      lines = errors.lines.map(&:strip).reject(&:empty?)
      causes = lines.grep(/error|\[BUG\]/i).then { |found| found.empty? ? lines : found }
      [*causes.first(REPORTED_LINES), "(#{status.to_s.sub(/\Apid \d+ /, "")})"].join(" ")
    end
  end
end
