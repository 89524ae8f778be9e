# frozen_string_literal: true

require_relative "../test_helper"
require_relative "../observe/command_line"

# What a program written for version 0.1.0 relies on. The files in v0.1.0/ came from that release: never edit them.
class ReleaseTest < CumoPoolTest
  include CommandLine

  parallelize_me!

  RELEASE = File.join(__dir__, "v0.1.0")
  TRACE = File.join(RELEASE, "trace.csv")
  SURFACE = File.read(File.join(RELEASE, "ruby.txt"))

  def call_all(surface, **options)
    in_child("require #{File.join(__dir__, "released_calls").dump}; ReleasedCalls.new(#{surface.dump}).run", **options)
  end

  def test_every_ruby_method_answers
    [nil, true].each { assert_equal 120, call_all(SURFACE, cumo: _1) }
  end

  def test_each_kind_of_loss_would_be_found
    ["module CumoPool::Native", "class CumoPool::Error < IOError", "module CumoPool\n  .absent",
     "module CumoPool\n  .stats(zero: ?)", "module CumoPool\n  .allocate(bytes = ?)", "Pool stats: absent"]
      .each { |surface| assert_raises(Minitest::Assertion, surface) { call_all(surface) } }
  end

  def test_an_extension_built_with_its_header_runs
    source = File.join(__dir__, "client.c")
    TestSupport::Builds.library(folder, "client.so", *TestSupport::Builds.ruby_headers, "-I", RELEASE, source)
    assert_equal 5, in_child("Client.run", features: [path("client.so")])
  end

  def test_its_trace_replays_with_the_same_figures
    released = JSON.parse(File.read(File.join(RELEASE, "replay.json")))
    result = replay_json(TRACE)
    assert_empty released.keys - result.keys
    # The others depend on how the pool buys segments.
    facts = %w[allocations frees peak_live_bytes peak_used_bytes fits]
    assert_equal released.fetch_values(*facts), result.fetch_values(*facts)
  end

  def test_every_command_and_flag_works
    write("job.rb", "exit CumoPool.allocate(8).size == Integer(ARGV[0])")
    commands = [%w[run job.rb 8], %w[run --report run.html job.rb 8], %w[doctor],
                ["replay", TRACE, "--limit", "1GiB", "--json"], ["report", TRACE, "-o", "short.html"],
                ["report", TRACE, "--output", "long.html", "--limit", "1GiB"]]
    assert_empty command_line.scan(/(?<=cumo-pool )\w+|(?<= )--?\w+/) - commands.flatten
    commands.each { assert_predicate cumo_pool(*_1).status, :success?, _1.join(" ") }
    assert_equal %w[job.rb long.html run.html short.html], Dir.children(folder).sort
  end

  def test_every_variable_has_its_effect
    env = { CUMO_MEMORY_POOL: "OFF", CUMO_MEMORY_POOL_BACKEND: "host", CUMO_MEMORY_POOL_GC: "off",
            CUMO_MEMORY_POOL_LIMIT: "64MiB", CUMO_MEMORY_POOL_TRACE: path("trace.csv") }
    assert_equal ["CUMO_MEMORY_POOL_TRACE_OWNER"], command_line.scan(/^CUMO\w+/) - env.keys.map(&:name)
    assert_equal [false, :host, false, 64 * MIB, true], in_child(<<~RUBY, env:)
      CumoPool.allocate(8).free
      [memory_pool.enabled?, CumoPool.backend, CumoPool.const_get(:Native).pacing?, CumoPool.limit,
       ENV.key?("CUMO_MEMORY_POOL_TRACE_OWNER")]
    RUBY
    assert_equal 1, replay_json("trace.csv")["allocations"]
  end

  private

  def command_line = File.read(File.join(RELEASE, "command_line.txt"))
end
