# frozen_string_literal: true

require "minitest/autorun"
require "tmpdir"
%w[configuration limit load publication].each { |name| require_relative "../../bench/lib/#{name}" }

# The parts of bench/ that decide what a published figure means. Nothing here is timed.
class BenchTest < Minitest::Test
  def test_lifetimes_free_first_on_a_tie
    load = trace("id,lower,upper,size\n0,0,2,100\n1,2,3,70\n2,1,3,5\n")

    assert_equal [3, 105], [load.pairs, load.peak_bytes]
  end

  def test_a_log_skips_failures_and_stray_frees_and_ends_with_nothing_live
    rows = ["allocate,0xa,10", "allocate failure,(nil),999", "free,0xf,1", "allocate,0xb,20", "free,0xa,10"]
    load = trace("Thread,Time,Action,Pointer,Size,Stream\n#{rows.map { |row| "1,0,#{row},0x0\n" }.join}")
    steps = Dir.mktmpdir { |folder| File.binread(load.write(folder)).unpack(Bench::Load::STEP * 4) }

    assert_equal [[10, 0, 0], [20, 1, 0], [10, 0, 1], [20, 1, 1]], steps.each_slice(3).to_a
  end

  def test_a_bad_trace_is_named
    ["", "a,b\n1,2\n", "id,lower,upper,size\n0,0,x,1\n", "id,lower,upper,size\n0,0\n"].each do |text|
      assert_match(/trace\.csv/, assert_raises(Bench::Error) { trace(text) }.message)
    end
  end

  def test_the_limit_can_be_lowered_but_not_raised
    limits = ["", "1.5GiB", "64GiB"].map do |limit|
      Bench::Limit.apply({ "CUMO_MEMORY_POOL_LIMIT" => limit, "MANAGED_CAP_MIB" => "99999" }, [])
                  .values_at("CUMO_MEMORY_POOL_LIMIT", "MANAGED_CAP_MIB").map(&:to_i)
    end

    assert_equal [[8 << 30, 8192], [3 << 29, 1536], [8 << 30, 8192]], limits
    assert_raises(Bench::Error) { Bench::Limit.bytes("90%") }
  end

  def test_variants
    off, plain = Bench::Configuration.variants("off: A=1 B='x y' -r #{__FILE__}; plain: no-gem")

    assert_equal [{ "A" => "1", "B" => "x y" }, [File.expand_path(__FILE__)]], [off.env, off.requires]
    assert_equal ["-rcumo/narray"], plain.ruby_flags
    ["A=1", "x: what", "x: -r /no/such.rb"].each do |text|
      assert_raises(Bench::Error) { Bench::Configuration.variants(text) }
    end
  end

  def test_rounding_is_forgiven_only_where_stock_differs_from_itself
    assert_predicate agreement(%w[1.0 1.0], %w[1.0]), :ok?
    refute_predicate agreement(%w[1.0 1.0], %w[1.000001]), :ok?
    assert_predicate agreement(%w[1.0 1.000002], %w[1.000001]), :ok?
    refute_predicate agreement(%w[1.0 1.000002], %w[1.01]), :ok?
  end

  def test_speed_ups_are_ratios_of_medians
    report = Bench::CumoReport.new(runs("a", "stock", 8, 9, 70) + runs("a", "gem", 1, 1, 2) +
                                   runs("b", "stock", 4) + runs("b", "gem", 1))

    assert_in_delta 9, report.speed_up("a", "gem")
    assert_in_delta 6, report.mean_speed_up("gem")
    assert_includes report.to_s, "geometric mean of 2 of the six"
  end

  def test_a_failed_program_leaves_no_mean
    failed = { work: "b", group: "six", configuration: "gem", failure: "crashed" }
    report = Bench::CumoReport.new(runs("a", "stock", 2) + runs("a", "gem", 1) + runs("b", "stock", 4) + [failed])

    assert_nil report.mean_speed_up("gem")
    refute_predicate report, :ok?
  end

  def test_a_missing_peer_is_shown_and_not_compared
    facts = { work: "load", peak_bytes: 100 }
    timed = facts.merge(status: "ok", cold_ns: 1, reserved_bytes: 100)
    records = [timed.merge(peer: "gem", ours: true, warm_ns: 50), timed.merge(peer: "torch", warm_ns: 400),
               timed.merge(peer: "async", warm_ns: 900), facts.merge(peer: "rmm", status: "missing")]

    assert_match(/\| +50\.0 \| +400 \| +900 \| missing \| +8\.00× \|/, Bench::PeersReport.new(records).to_s)
  end

  def test_the_newest_file_wins_a_whole_program
    Dir.mktmpdir do |folder|
      files = { 2 => runs("a", "gem", 5), 1 => runs("a", "stock", 1) + runs("b", "stock", 2) }.map do |started, records|
        "#{folder}/#{started}.json".tap { |path| File.write(path, JSON.generate(kind: "cumo", started:, records:)) }
      end

      assert_equal runs("a", "gem", 5) + runs("b", "stock", 2), Bench::Results.merge(files, "cumo").first
    end
  end

  private

  def trace(text)
    Dir.mktmpdir do |folder|
      File.write("#{folder}/trace.csv", text)
      Bench::Load.new("trace").read("#{folder}/trace.csv").finish
    end
  end

  def runs(work, configuration, *times) = times.map { |seconds| { work:, group: "six", configuration:, seconds: } }

  def agreement(stock, gem)
    Bench::Agreement.new({ "stock" => stock, "gem" => gem }.flat_map do |configuration, answers|
      answers.map { |answer| { configuration:, result: { numbers: [answer], files: {} } } }
    end)
  end
end
