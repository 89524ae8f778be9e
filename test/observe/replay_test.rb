# frozen_string_literal: true

require_relative "../test_helper"
require_relative "command_line"
require "io/wait"
require "pty"

class ReplayTest < CumoPoolTest
  include CommandLine

  TRACES = File.expand_path("../../../shared/traces", __dir__)

  def two_blocks = write("t.csv", log([:allocate, 1, 6 * MIB], [:allocate, 2, (6 * MIB) + 1], [:free, 1, 6 * MIB]))

  def test_real_traces_give_their_published_counts_and_peaks
    skip "needs the traces in ../shared/traces, which are not in this repository" unless File.directory?(TRACES)

    table = File.read(File.join(TRACES, "README.md")).scan(/^\| (\S+\.csv) \| ([\d,]+) \| ([\d,]+) \|/)
    assert_equal Dir.glob("*/*.csv", base: TRACES).sort, table.map(&:first).sort
    table.each do |name, *figures|
      result = replay_json(File.join(TRACES, name))
      assert_equal figures.map { _1.delete(",").to_i }, result.values_at("allocations", "peak_live_bytes"), name
    end
  end

  def test_json_and_text
    result = replay_json(two_blocks, "--limit", "1GiB")
    assert_equal [2, (12 * MIB) + 1, (12 * MIB) + 512, true, GIB],
                 result.values_at("allocations", "peak_live_bytes", "peak_used_bytes", "fits", "limit_bytes")
    assert_operator result["peak_reserved_bytes"], :>=, result["peak_used_bytes"]
    assert_includes 1..2, result["driver_allocations"]
    assert_match(/^peak live +12 MiB +12,582,913 bytes$/, cumo_pool("replay", "t.csv").stdout)
  end

  def test_a_trace_that_does_not_fit_names_the_row
    result = cumo_pool("replay", two_blocks, "--limit", "10MiB", "--json")
    assert_equal 1, result.status.exitstatus
    assert_includes result.stderr, "Does not fit in 10 MiB: the row on line 3 asks for 6 MiB, with 6 MiB live"
    assert_equal 3, JSON.parse(result.stdout).dig("misfit", "line")
  end

  def test_skipped_rows_are_counted
    write("t.csv", "#{log([:free, 9, 1], [:free, 8, 1], [:allocate, 1, 1])}1,00:00")
    assert_match(/^Skipped 2 frees .*\nSkipped 1 row cut off/, cumo_pool("replay", "t.csv").stdout)
  end

  def test_it_needs_no_driver_and_ignores_the_pools_settings
    two_blocks
    env = { CUMO_MEMORY_POOL_TRACE: "t.csv", CUMO_MEMORY_POOL_LIMIT: "1MiB", CUMO_MEMORY_POOL: "off" }
    assert_match(/^allocations +2$/, cumo_pool("replay", "t.csv", driver: :stub, env:).stdout)
  end

  def test_mistakes_get_one_message_and_no_backtrace
    two_blocks
    write("bad.csv", log([:allocate, 1, "1x"]))
    {
      %w[replay bad.csv] => 'bad.csv: line 2, column 5 (Size): "1x" is not a whole number',
      %w[replay absent.csv] => "cannot read absent.csv: No such file",
      ["replay", "caf\xE9.csv"] => "No such file",
      %w[replay .] => "Is a directory",
      %w[replay -] => "standard input: the file is empty",
      %w[replay /dev/zero] => "line 1 is longer than 65536 bytes",
      %w[replay t.csv --limit lots] => '--limit: unreadable limit "lots"',
      %w[replay t.csv --limit 50%] => "to be a share of",
      %w[replay t.csv --fast] => "invalid option: --fast",
      ["replay", "--\e[2J\nfast"] => 'invalid option: --\e[2J\nfast',
      ["replay", "\e[2J\n.csv"] => 'cannot read \e[2J\n.csv: No such file',
      ["replay", write("snapshot.pickle", "\x80\x04}.")] => "PyTorch memory snapshot; only CSV is read",
      ["replay", write("trace.json", '{"traceEvents": []}')] => "PyTorch profiler trace; only CSV is read",
      %w[replay] => "one trace file is needed",
      %w[report t.csv] => "-o is needed",
      %w[report t.csv -o ./t.csv] => "it is the input",
      %w[report bad.csv -o t.csv] => "line 2",
      %w[play] => 'unknown command "play"'
    }.each do |arguments, message|
      result = cumo_pool(*arguments)
      assert_equal [2, ""], [result.status.exitstatus, result.stdout], arguments.inspect
      assert_includes result.stderr.lines.first, message
    end
    assert_equal 2, replay_json("t.csv")["allocations"]
  end

  def test_endless_live_blocks_are_refused_within_700_megabytes
    { log: ["Action,Pointer,Size", "allocate,%x,512", "at most 1048576 blocks live at once"],
      table: ["lower,upper,size", "%d,999999999,512", "at most 2097152 rows"] }.each_value do |header, row, message|
      rows = %(awk 'BEGIN { print "#{header}"; for (i = 1; ; i++) printf "#{row}\\n", i }')
      result = run_command("sh", "-c", %(ulimit -v 700000; #{rows} | "$@"), "sh", RbConfig.ruby, EXE, "replay", "-")
      assert_equal 2, result.status.exitstatus, result.stderr
      assert_includes result.stderr, message
    end
  end

  def test_help
    assert_match(/run .*doctor .*replay .*report /m, cumo_pool("--help").stdout)
    assert_includes cumo_pool("help", "replay").stdout, "--limit SIZE"
  end

  def test_a_terminal_shows_progress_and_ctrl_c_stops_the_replay
    terminal, screen = PTY.open
    input, feed = IO.pipe
    pid = spawn(RbConfig.ruby, EXE, "replay", "-", in: input, err: screen)
    [input, screen].each(&:close)
    feed.write(HEADER)
    feed.write("1,0,free,0x1,1,0\n" * 50_000) until terminal.wait_readable(0.05)
    Process.kill("INT", pid)
    assert_equal Signal.list["INT"], Process.wait2(pid).last.termsig
    assert_match(/\A(\rReplaying: [^\r]+)+\r\e\[K\z/, terminal.readpartial(4096))
  ensure
    [terminal, feed].each(&:close)
  end
end
