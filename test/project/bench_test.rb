# frozen_string_literal: true

require "minitest/autorun"
require "tmpdir"
%w[call configuration limit load publication tight_run].each { |name| require_relative "../../bench/lib/#{name}" }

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

  def test_another_build_replaces_ours_and_must_be_the_one_that_attaches
    Dir.mktmpdir do |folder|
      File.write("#{folder}/cumo_pool.rb", "")
      old, plain = Bench::Configuration.variants("old: -I #{folder}; plain: no-gem")
      ours = File.join(Bench::ROOT, "lib/cumo_pool/3.4/cumo_pool.so")

      assert_equal ["-I#{folder}", "-rcumo/narray", "-rcumo_pool"], old.ruby_flags
      assert_nil old.objection("#{File.realpath(folder)}/cumo_pool/3.4/cumo_pool.so")
      assert_match(/not the build in/, old.objection(ours))
      assert_match(/did not attach/, old.objection(nil))
      assert_match(/not stock/, plain.objection(ours))
    end
  end

  def test_cupy_may_round_differently_but_does_not_loosen_the_others
    cupy = ->(answer) { { configuration: "cupy", cupy: "14", result: { numbers: [answer], files: {} } } }

    assert_predicate agreement(%w[1.0], %w[1.0], cupy["1.0002"]), :ok?
    refute_predicate agreement(%w[1.0], %w[1.0], cupy["1.1"]), :ok?
    refute_predicate agreement(%w[1.0], %w[1.0002], cupy["1.0002"]), :ok?
  end

  def test_the_gem_is_compared_with_tuned_stock_and_variants_with_a_range
    report = Bench::CumoReport.new(runs("a", "stock", 8, 8, 12) + runs("a", "tuned", 3, 3, 3) +
                                   runs("a", "gem", 2, 2, 2) + runs("a", "old", 1, 2, 4))

    assert_match(/gem vs stock \| +gem vs tuned \| +gem vs old /, report.to_s)
    assert_match(/\| +4\.00× \(4\.00-6\.00\) \| +1\.50× \| +1\.00× \(0\.50-2\.00\) \|/, report.to_s)
  end

  def test_a_server_that_lost_requests_has_no_speed_up
    served = { requests: 8, median_latency: 0.001, tail_latency: 0.03 }
    records = (runs("a", "stock", 2, 2) + runs("a", "gem", 1, 1)).map { _1.merge(served, failed_requests: 0) }
    records.last[:failed_requests] = 3
    report = Bench::CumoReport.new(records)

    assert_nil report.speed_up("a", "gem")
    assert_match(/a under gem .* 30\.00 .* 3 of 16 \|/, report.to_s)
  end

  def test_the_least_limit_is_found_in_few_tries
    [1, 256, 257, 530, 8192].zip([16, 256, 272, 544, 8192]) do |needed, expected|
      tries = 0
      least = Bench::TightRun.least_limit(8 << 30) { |limit| (tries += 1) && limit >= needed << 20 }

      assert_equal expected << 20, least
      assert_operator tries, :<=, 14
    end
    assert_nil Bench::TightRun.least_limit(100 << 20) { false }
  end

  def test_there_are_fifty_kinds_of_call_each_at_three_sizes
    kinds = Bench::Calls.all.group_by(&:name)

    assert_operator kinds.size, :>=, 50
    assert_operator kinds.values.map { |calls| calls.uniq(&:bytes).size }.min, :>=, 3
    assert_equal Bench::Calls.all.size, Bench::Calls.all.uniq(&:id).size
  end

  def test_the_worst_call_comes_first_and_small_reads_are_listed_again
    calls = { "add" => ["arithmetic", 256, 2], "to_a small" => ["reads", 512, 1], "any" => ["masks", 256, 8],
              "to_a large" => ["reads", 1024, 3] }
    records = calls.flat_map do |work, (group, bytes, time)|
      (runs(work, "stock", 4) + runs(work, "gem", time)).map { _1.merge(group:, bytes:) }
    end
    text = Bench::CallsReport.new(records).to_s

    assert_equal ["any", "to_a large", "add", "to_a small", "to_a small"], text.scan(/^\| (.+?) +\|.*×/).flatten
    assert_includes text, "least 0.50×"
  end

  def test_peers_are_also_compared_within_each_run
    records = { "gem" => [50, 100, 50], "torch" => [400, 400, 300] }.flat_map do |peer, times|
      times.each_with_index.map do |warm_ns, run|
        { work: "load", peak_bytes: 1, reserved_bytes: 1, status: "ok", cold_ns: 1, peer:, ours: peer == "gem",
          warm_ns:, run: }
      end
    end

    assert_includes Bench::PeersReport.new(records).to_s, "6.00× (4.00-8.00): the median of 3 interleaved runs"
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

  def agreement(stock, gem, *others)
    Bench::Agreement.new({ "stock" => stock, "gem" => gem }.flat_map do |configuration, answers|
      answers.map { |answer| { configuration:, result: { numbers: [answer], files: {} } } }
    end + others)
  end
end
