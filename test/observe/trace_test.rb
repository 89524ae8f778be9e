# frozen_string_literal: true

require_relative "../test_helper"
require_relative "command_line"

class TraceTest < CumoPoolTest
  include CommandLine

  def rows(name) = File.readlines(path(name), chomp: true).drop(1).map { _1.split(",").values_at(2, 4).join(" ") }
  def traced(code, **options) = in_child(code, env: { CUMO_MEMORY_POOL_TRACE: path("t.csv") }, **options)

  def test_a_block_is_traced_in_rmms_format
    before = CumoPool.allocate(1)
    address = CumoPool.trace(path("t.csv")) do
      before.free
      CumoPool.allocate(1000).then { |buffer| buffer.address.tap { buffer.free } }
    end
    CumoPool.allocate(1).free
    row = ->(action) { /\d+,\d\d:\d\d:\d\d\.\d{6},#{action},0x#{address.to_s(16)},1000,0x0\n/ }
    assert_match(/\A#{HEADER}#{row["allocate"]}#{row["free"]}\z/, File.read(path("t.csv")))
  end

  # No array is a single value: a log cannot mark those, and they get a segment of their own.
  def test_a_trace_replays_to_the_peaks_of_its_run
    stats = traced(<<~RUBY, cumo: true)
      random = Random.new(1)
      kept = []
      3000.times do
        array = cumo_array(65 + random.rand(1 << random.rand(23)))
        kept[random.rand(40)] = random.rand(2).zero? ? array : CumoPool.allocate(random.rand(MIB))
      end
      CumoPool.stats
    RUBY
    keys = %i[allocations peak_used_bytes peak_reserved_bytes driver_allocations]
    replayed = replay_json("t.csv")
    assert_equal stats.values_at(*keys), replayed.values_at(*keys.map(&:name))
    assert_equal 0, replayed["skipped"].values.sum
  end

  def test_a_failure_is_logged_and_an_exception_ends_the_trace
    assert_raises(Cumo::CUDA::OutOfMemoryError) { CumoPool.trace(path("t.csv")) { CumoPool.allocate(1 << 50) } }
    CumoPool.allocate(1).free
    assert_equal ["allocate failure #{1 << 50}"], rows("t.csv")
  end

  def test_rows_reach_the_file_while_the_block_runs
    CumoPool.trace(path("t.csv")) do
      2000.times { CumoPool.allocate(1).free }
      assert_operator rows("t.csv").size, :>, 2000
    end
  end

  def test_a_full_disk_stops_the_trace_with_one_warning
    warning = %r{\Acumo_pool: stopped tracing to /dev/full: No space left[^\n]*\n\z}
    assert_equal 5000, in_child(<<~RUBY, stderr: warning)
      CumoPool.trace("/dev/full") { 5000.times { CumoPool.allocate(1).free } }
    RUBY
  end

  def test_a_path_that_cannot_be_opened
    assert_raises(Errno::ENOENT) { CumoPool.trace(path("nowhere/t.csv")) { flunk } }
    assert_raises(ArgumentError) { CumoPool.trace(path("t.csv")) }
    env = { CUMO_MEMORY_POOL_TRACE: path("nowhere/t.csv") }
    assert_equal 1, in_child("CumoPool.allocate(1).size", env:, stderr: /\A[^\n]*cannot trace to [^\n]*\n\z/)
  end

  def test_children_write_files_of_their_own
    forked, spawned = traced(<<~RUBY, driver: :host)
      2.times { CumoPool.allocate(1).free }
      forked = Process.wait(fork { CumoPool.allocate(2).free })
      Process.wait(fork {})
      spawned = Process.wait(spawn(RbConfig.ruby, "-I#{LIB}", "-rcumo_pool", "-e", "CumoPool.allocate(3).free"))
      CumoPool.allocate(4).free
      [forked, spawned]
    RUBY
    pairs = ->(*sizes) { sizes.flat_map { ["allocate #{_1}", "free #{_1}"] } }
    assert_equal({ "t.csv" => pairs[1, 1, 4], "t.#{forked}.csv" => pairs[2], "t.#{spawned}.csv" => pairs[3] },
                 Dir.children(folder).to_h { [_1, rows(_1)] })
  end

  def test_a_child_that_starts_after_its_parent_ended_leaves_the_trace_alone
    inherited = traced("CumoPool.allocate(1).free; ENV.select { |name, _| name.include?('_TRACE') }")
    in_child("CumoPool.allocate(2).free", env: inherited)
    assert_equal ["allocate 1", "free 1"], rows("t.csv")
  end

  def test_a_child_that_names_its_parents_file_gets_another
    child = in_child(<<~RUBY, driver: :host, stderr: /in use by another trace/)
      CumoPool.trace("#{path("t.csv")}") do
        2.times { CumoPool.allocate(1).free }
        Process.wait(fork { CumoPool.trace("#{path("t.csv")}") { CumoPool.allocate(2).free } })
      end
    RUBY
    assert_equal [["allocate 1", "free 1"] * 2, ["allocate 2", "free 2"]], [rows("t.csv"), rows("t.#{child}.csv")]
  end

  def test_a_signal_loses_no_rows
    run_ruby('9.times { CumoPool.allocate(1).free }; Process.kill("TERM", Process.pid); sleep',
             env: { CUMO_MEMORY_POOL_TRACE: path("t.csv") })
    assert_equal 18, rows("t.csv").size
  end

  def test_ractors_share_one_consistent_trace
    traced(<<~RUBY)
      Warning[:experimental] = false
      ractors = Array.new(3) { Ractor.new { 3000.times { CumoPool.allocate(4096).free } } }
      ractors.each { _1.respond_to?(:value) ? _1.value : _1.take }
    RUBY
    assert_equal [9000, 9000, 0], replay_json("t.csv").values_at("allocations", "frees", "missing_frees")
  end
end
