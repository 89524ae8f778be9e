# frozen_string_literal: true

require_relative "../test_helper"
require_relative "../observe/command_line"

# What a program written for an earlier release relies on. The files in each folder came from that release: never
# edit them. Both releases call themselves 0.1.0, and they write and replay traces alike.
class ReleaseTest < CumoPoolTest
  include CommandLine

  parallelize_me!

  FIRST = File.join(__dir__, "v0.1.0")
  SECOND = File.join(__dir__, "v0.1.0-0617f6a")
  TRACE = File.join(FIRST, "trace.csv")
  # The variables of the first release, and those that the second added.
  VARIABLES = [%w[BACKEND GC LIMIT TRACE TRACE_OWNER], %w[GARBAGE IDLE REPORT REPORT_OWNER REPORT_SIGNAL SCOPE]].freeze

  def call_all(surface, **options)
    in_child("require #{File.join(__dir__, "released_calls").dump}; ReleasedCalls.new(#{surface.dump}).run", **options)
  end

  { first: [FIRST, 120], second: [SECOND, 168] }.each do |name, (release, entries)|
    define_method("test_every_ruby_method_of_the_#{name}_release_answers") do
      [nil, true].each { assert_equal entries, call_all(File.read(File.join(release, "ruby.txt")), cumo: _1) }
    end

    define_method("test_an_extension_built_with_the_#{name}_header_runs") { run_client(release) }
  end

  def test_an_extension_built_for_per_thread_streams_runs = run_client(SECOND, "-DCUDA_API_PER_THREAD_DEFAULT_STREAM")

  def test_each_kind_of_loss_would_be_found
    ["module CumoPool::Native", "class CumoPool::Error < IOError", "module CumoPool\n  .absent",
     "module CumoPool\n  .stats(zero: ?)", "module CumoPool\n  .allocate(bytes = ?)", "Pool stats: absent"]
      .each { |surface| assert_raises(Minitest::Assertion, surface) { call_all(surface) } }
  end

  def test_a_released_trace_replays_with_the_same_figures
    released = JSON.parse(File.read(File.join(FIRST, "replay.json")))
    result = replay_json(TRACE)
    assert_empty released.keys - result.keys
    # The others depend on how the pool buys segments.
    facts = %w[allocations frees peak_live_bytes peak_used_bytes fits]
    assert_equal released.fetch_values(*facts), result.fetch_values(*facts)
  end

  def test_every_command_and_flag_works
    write("job.rb", "exit CumoPool.allocate(8).size == Integer(ARGV[0])")
    commands = [%w[run job.rb 8], %w[run --report run.html job.rb 8], %w[doctor],
                %w[run --limit 1GiB -I . -r json job.rb 8],
                ["replay", TRACE, "--limit", "1GiB", "--json"], ["report", TRACE, "-o", "short.html"],
                ["report", TRACE, "--output", "long.html", "--limit", "1GiB"]]
    assert_empty command_line.scan(/(?<=cumo-pool )\w+|(?<=[ \[])--?\w+/) - commands.flatten
    commands.each { assert_predicate cumo_pool(*_1).status, :success?, _1.join(" ") }
    assert_equal %w[job.rb long.html run.html short.html], Dir.children(folder).sort
  end

  def test_the_tests_below_cover_every_variable
    assert_equal VARIABLES.flatten.sort, command_line.scan(/^CUMO_MEMORY_POOL_(\w+)/).flatten.uniq.sort
  end

  def test_every_variable_of_the_first_release_has_its_effect
    env = { CUMO_MEMORY_POOL: "OFF", CUMO_MEMORY_POOL_BACKEND: "host", CUMO_MEMORY_POOL_GC: "off",
            CUMO_MEMORY_POOL_LIMIT: "64MiB", CUMO_MEMORY_POOL_TRACE: path("trace.csv") }
    assert_equal [false, :host, false, 64 * MIB, true], in_child(<<~RUBY, env:)
      CumoPool.allocate(8).free
      [memory_pool.enabled?, CumoPool.backend, CumoPool.const_get(:Native).pacing?, CumoPool.limit,
       ENV.key?("CUMO_MEMORY_POOL_TRACE_OWNER")]
    RUBY
    assert_equal 1, replay_json("trace.csv")["allocations"]
  end

  def test_every_variable_that_the_second_release_added_has_its_effect
    env = { CUMO_MEMORY_POOL_GARBAGE: "48MiB", CUMO_MEMORY_POOL_IDLE: "0.01", CUMO_MEMORY_POOL_SCOPE: "off",
            CUMO_MEMORY_POOL_REPORT: path("page.html"), CUMO_MEMORY_POOL_REPORT_SIGNAL: "USR1" }
    assert_equal [48 * MIB, false, true, true, true], in_child(<<~RUBY, env:, stderr: /Wrote/)
      def eventually = 6000.times.any? { yield || !sleep(0.01) }
      CumoPool.scope { $made = CumoPool.allocate(8) and nil }
      CumoPool.allocate(GIB).free
      Process.kill(:USR1, Process.pid)
      [CumoPool.garbage_limit, $made.freed?, eventually { driver.held_bytes < GIB },
       eventually { File.exist?(ENV["CUMO_MEMORY_POOL_REPORT"]) }, ENV.key?("CUMO_MEMORY_POOL_REPORT_OWNER")]
    RUBY
  end

  private

  def command_line = [FIRST, SECOND].map { File.read(File.join(_1, "command_line.txt")) }.join

  def run_client(release, *flags)
    source = File.join(__dir__, "client.c")
    TestSupport::Builds.library(folder, "client.so", *TestSupport::Builds.ruby_headers, "-I", release, *flags, source)
    assert_equal 5, in_child("Client.run", features: [path("client.so")])
  end
end
