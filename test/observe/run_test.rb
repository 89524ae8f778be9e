# frozen_string_literal: true

require_relative "../test_helper"
require_relative "leak_report"

class RunTest < CumoPoolTest
  include LeakReport

  def test_the_program_sees_what_it_would_under_ruby
    write("my app.rb", 'p [$0 == __FILE__, $0, ARGV, ENV.key?("CUMO_POOL_RUN_REPORT"), defined?(JSON), DATA.read]' \
                       "\n__END__\nend")
    result = cumo_pool("run", "--report=out.html", "my app.rb", "--report", "-h", "a b")
    assert_equal %([true, "my app.rb", ["--report", "-h", "a b"], false, nil, "end"]\n), result.stdout
    assert_equal "my app.rb --report -h a b", page_data("out.html")["title"]
  end

  def test_the_summary_follows_the_programs_own_exit_handlers
    write("app.rb", "at_exit { $kept = CumoPool.allocate(3 << 20) }; exit 7")
    result = cumo_pool("run", "app.rb")
    assert_equal 7, result.status.exitstatus
    assert_match(/used +3 MiB/, result.stderr)
  end

  def test_a_program_that_raises_still_gets_its_report
    write("app.rb", 'Dir.chdir("/"); $kept = CumoPool.allocate(4096); raise "boom"')
    result = cumo_pool("run", "--report", "out.html", "app.rb")
    assert_equal 1, result.status.exitstatus
    assert_equal "The program ended with RuntimeError: boom", page_data("out.html")["alarm"].lines.first.strip
  end

  def printed_holders(program)
    write("app.rb", program)
    stderr = cumo_pool("run", "--report", "out.html", "app.rb").stderr.force_encoding(Encoding::UTF_8)
    stderr[/^What holds it:\n((?:  .*\n)+)/, 1].to_s.lines.map(&:strip)
  end

  def test_the_holders_are_printed_and_growing_ones_come_first
    expected = ["$log → Array → 60 × Buffer[1 KiB], 60 KiB, growing", "$table → 1 × Buffer[1 MiB], 1 MiB",
                "$weights → Array → 100 × Buffer[1 KiB], 100 KiB"]
    assert_equal expected, printed_holders(<<~RUBY)
      $table = CumoPool.allocate(1 << 20)
      $weights = Array.new(100) { CumoPool.allocate(1024) }
      $log = []
      600.times do |step|
        CumoPool.allocate(8).free
        $log << CumoPool.allocate(1024) if step % 10 == 0
      end
    RUBY
    assert_equal expected, page_data("out.html")["holders"]
  end

  def test_the_holders_are_printed_with_no_leak_too_and_counted_past_six
    assert_equal ["$a → 1 × Buffer[8 B], 8 B"], printed_holders("$a = CumoPool.allocate(8)")
    eight = (1..8).map { "$a#{_1} = CumoPool.allocate(#{_1})\n" }.join
    assert_equal "and 2 more, with 3 B", printed_holders(eight).last
  end

  TRAINER = <<~RUBY
    require "cumo"
    class Trainer
      def initialize = (@weights, @history = Array.new(6) { Cumo::SFloat.zeros(1 << 16) }, [])
      def run = Integer(ARGV[0]).times { Cumo::SFloat.zeros(1 << 18) && @history << Cumo::SFloat.zeros(1 << 18) }
    end
    def main = Trainer.new.run
  RUBY

  def trainer(steps, start = "main", name: "app.rb")
    write(name, TRAINER + start)
    result = cumo_pool("run", "--report", "out.html", "--limit", "64MiB", name, steps.to_s, cumo: true)
    result.stderr.force_encoding(Encoding::UTF_8)
  end

  def test_the_headline_names_a_variable_that_only_a_finished_method_held
    ["main", "Thread.new { main }.join", "Fiber.new { main }.resume; GC.start"].each do |start|
      printed = trainer(40, start)
      assert_match(/^@history keeps growing, .* from app\.rb:4, .* 40 MiB.*\n\nWhat holds it:\n  @history →/, printed)
      assert_match(/\A@history keeps growing/, page_data("out.html")["verdict"])
    end
  end

  def test_a_small_leak_is_told_from_the_weights_and_the_activations_of_its_own_line
    FileUtils.mkdir_p(path("vendor"))
    write("vendor/net.rb", <<~RUBY)
      def forward
        $weights ||= Array.new(8) { CumoPool.allocate(4 << 20) }
        activations = Array.new(30) { CumoPool.allocate(1 << 20) }
        activations.clear && CumoPool.allocate(4096)
      end
    RUBY
    ["", "$losses = "].each do |global|
      write("app.rb", "load 'vendor/net.rb'\ndef train(losses = #{global}[]) = 200.times { losses << forward }\ntrain")
      printed = cumo_pool("run", "--report", "out.html", "app.rb").stderr
      assert_match(/^\$?losses keeps growing, .* from app\.rb:2\b/, printed)
    end
  end

  def test_after_running_out_the_holders_are_those_of_that_moment
    printed = trainer(1000)
    blocks = printed[/ in (\d+) blocks from \S+app\.rb:4, and growing/, 1]
    assert_match(/^@history keeps growing, .*\n\nWhat holds it:\n  @history → .* 6\d × .*growing\n  @weights/, printed)
    assert_in_delta Integer(blocks), Integer(printed[/@history → Array → (\d+)/, 1]), 1
  end

  def test_the_search_for_holders_keeps_nothing_alive_and_loses_no_interrupt
    write("app.rb", <<~RUBY)
      require "timeout"
      def leak(kept = []) = loop { (kept << CumoPool.allocate(8)) && sleep(0.001) }
      Fiber.new { 5.times { Timeout.timeout(0.1 * (_1 + 1)) { leak } rescue print $!.class, " " } }.resume
      GC.start
      print CumoPool.stats[:used_bytes]
    RUBY
    assert_equal "#{"Timeout::Error " * 5}0", cumo_pool("run", "--report", "out.html", "app.rb").stdout
  end

  def test_control_characters_in_a_files_name_are_escaped
    printed = trainer(1000, name: "a\e[2J\n.rb")
    assert_includes printed, 'from a\e[2J\n.rb:4'
    assert_includes page_data("out.html")["alarm"], 'a\u{1b}[2J\n.rb:4, and growing'
    # Ruby itself prints the backtrace of the error that ends a program.
    refute_includes printed[/^cumo_pool on.*^Wrote/m], "\e"
  end

  def test_accented_names_in_the_c_locale
    Dir.mkdir(path("dé"))
    write("dé/é.rb", "$kept = CumoPool.allocate(5)")
    env = { LC_ALL: "C", CUMO_MEMORY_POOL_TRACE: "é.csv" }
    result = run_command(RbConfig.ruby, EXE, "run", "--report", "é.html", "é.rb", chdir: path("dé"), env:)
    assert_predicate result.status, :success?, result.stderr
    assert_equal "é.rb:1", page_data("dé/é.html").dig("lines", 0, "location")
    assert_equal 5, replay_json("dé/é.csv")["peak_live_bytes"]
  end

  def test_a_bad_setting_gets_one_line
    result = cumo_pool("run", write("app.rb", ""), env: { CUMO_MEMORY_POOL_LIMIT: "lots" })
    assert_equal 2, result.status.exitstatus
    assert_match(/\Acumo-pool: CUMO_MEMORY_POOL_LIMIT: .*\n\z/, result.stderr)
  end

  def test_limit_load_path_and_require
    Dir.mkdir(path("lib"))
    write("lib/first.rb", "p CumoPool.limit")
    write("app.rb", "p ARGV")
    result = cumo_pool("run", "--limit", "64MiB", "-Ilib", "-r", "first", "app.rb", "-I")
    assert_equal %(#{64 * MIB}\n["-I"]\n), result.stdout
    result = cumo_pool("run", "--limit", "lots", "app.rb")
    assert_equal [2, ""], [result.status.exitstatus, result.stdout]
    assert_match(/\Acumo-pool: --limit: .*lots.*\n\z/, result.stderr)
  end

  def test_a_signal_stays_a_signal
    write("app.rb", 'Process.kill("TERM", Process.pid); sleep')
    result = cumo_pool("run", "app.rb")
    assert_equal Signal.list["TERM"], result.status.termsig
    assert_includes result.stderr, "reserved"
  end

  def test_a_forked_child_prints_no_summary
    write("app.rb", "Process.wait(fork { CumoPool.allocate(1) })")
    assert_equal 1, cumo_pool("run", "--report", "out.html", "app.rb", driver: :host).stderr.scan("cumo_pool on").size
  end

  def test_a_report_that_cannot_be_written_leaves_the_exit_status_alone
    write("app.rb", "exit 0")
    result = cumo_pool("run", "--report", "/dev/full", "app.rb")
    assert_predicate result.status, :success?
    assert_includes result.stderr, "No space left"
  end

  def test_mistakes_are_caught_before_the_program_runs
    write("app.rb", 'puts "ran"')
    {
      %w[absent.rb] => "cannot read absent.rb: No such file",
      %w[--report nowhere/out.html app.rb] => "its folder does not exist",
      %w[--report app.rb app.rb] => "it is the input",
      [] => "a script is needed"
    }.each do |arguments, message|
      result = cumo_pool("run", *arguments)
      assert_equal [2, ""], [result.status.exitstatus, result.stdout]
      assert_includes result.stderr, message
    end
  end
end
