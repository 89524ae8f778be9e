# frozen_string_literal: true

require_relative "../test_helper"
require_relative "command_line"

class ProcessReportTest < CumoPoolTest
  include CommandLine

  def ruby(program, page: "page.html", **env)
    write("app.rb", program)
    env = { RUBYOPT: "-I#{LIB} -rcumo_pool", CUMO_MEMORY_POOL_REPORT: page, **env }
    run_command(RbConfig.ruby, "-w", "app.rb", chdir: folder, driver: :host, env:)
  end

  def sizes(page) = page_data(page)["lines"].map { _1["bytes"] }

  def test_the_variable_writes_a_page_that_names_the_line_and_its_holder
    result = ruby('Dir.chdir("/"); $kept = Array.new(50) { CumoPool.allocate(1024) }; exit 3')
    assert_equal [3, "\nWrote #{path("page.html")}\n"], [result.status.exitstatus, result.stderr]
    page = page_data("page.html")
    assert_match(/\A\$kept keeps growing, .* from \S*app\.rb:1, which still holds 50 KiB\.\z/, page["verdict"])
    assert_equal ["$kept → Array → 50 × Buffer[1 KiB], 50 KiB, growing"], page["holders"]
  end

  def test_a_failed_search_for_holders_does_not_cost_the_page
    result = ruby("$kept = Array.new(50) { CumoPool.allocate(8) }; $kept[0].define_singleton_method(:size) { 1 / 0 }")
    assert_match(/no holders: divided by 0/, result.stderr)
    assert_equal [400], sizes("page.html")
  end

  def test_children_that_allocate_write_their_own
    forked, spawned = ruby(<<~RUBY).stdout.split
      CumoPool.allocate(1)
      puts Process.wait(fork { CumoPool.allocate(2) })
      puts Process.wait(spawn(RbConfig.ruby, "-e", "CumoPool.allocate(3)"))
      Process.wait(fork {})
    RUBY
    pages = ["page.html", "page.#{forked}.html", "page.#{spawned}.html"]
    assert_equal pages.sort, Dir.glob("*.html", base: folder).sort
    assert_equal [[1], [2], [3]], pages.map { sizes(_1) }
  end

  def test_a_signal_writes_the_page_and_the_profile_goes_on
    result = ruby(<<~RUBY, CUMO_MEMORY_POOL_REPORT_SIGNAL: "USR2")
      CumoPool.allocate(1)
      Process.kill("USR2", Process.pid)
      sleep 0.01 until File.exist?("page.html") && Thread.list.one?
      File.rename("page.html", "early.html")
      CumoPool.allocate(2)
    RUBY
    assert_predicate result.status, :success?, result.stderr
    assert_equal [[1], [1, 2]], %w[early.html page.html].map { sizes(_1).sort }
  end

  def test_the_page_follows_minitests_tests_though_the_gem_is_required_after_it
    program = <<~RUBY
      require "minitest/autorun"
      require "cumo_pool"
      Class.new(Minitest::Test) { def test_it = assert(CumoPool.allocate(7)) }
      CumoPool.allocate(1)
    RUBY
    assert_predicate ruby(program, RUBYOPT: "-I#{LIB}").status, :success?
    assert_equal [1, 7], sizes("page.html").sort
    ruby("#{program}raise 'no tests run'", RUBYOPT: "-I#{LIB}")
    assert_equal [1], sizes("page.html")
  end

  def test_bad_settings_warn_at_once_and_leave_the_program_alone
    result = ruby('warn "running"', page: "absent/page.html", CUMO_MEMORY_POOL_REPORT_SIGNAL: "NOPE")
    assert_predicate result.status, :success?
    assert_match(/folder does not exist\n.*REPORT_SIGNAL: .*NOPE.*\nrunning\n.*could not finish/, result.stderr)
  end

  def test_the_command_line_leaves_the_variables_page_alone
    cumo_pool("replay", write("t.csv", HEADER), env: { CUMO_MEMORY_POOL_REPORT: "page.html" })
    refute_path_exists path("page.html")
  end
end
