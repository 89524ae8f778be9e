# frozen_string_literal: true

require_relative "../test_helper"

# `rake test:cumo`, on a made-up checkout around the stand-in.
class CumoSuiteTest < CumoPoolTest
  ALWAYS = <<~RUBY
    def test_the_budget_is_shared = assert_equal("2048MiB", ENV["CUMO_MEMORY_POOL_LIMIT"])
    def test_an_array = assert_equal([0, 1], Cumo::DFloat.new(2).seq.to_a)
    def test_zero_dimensional_view_is_contiguous = exit!
  RUBY

  def run_suite(tests, **env)
    Dir.mktmpdir do |checkout|
      Dir.mkdir("#{checkout}/test")
      File.write("#{checkout}/test/cudnn_test.rb", "exit!")
      File.write("#{checkout}/test/made_up_test.rb", <<~RUBY)
        %w[cumo pry test/unit].each { require _1 }
        class MadeUpTest < Test::Unit::TestCase
          #{ALWAYS}#{tests}
        end
      RUBY
      run_command(RbConfig.ruby, "-rrake", "-e", "Rake.application.run", "test:cumo[#{checkout}]",
                  cumo: true, chdir: TestSupport::Builds::ROOT, env: { CUMO_POOL_PREBUILT: 1, JOBS: 2, **env })
    end
  end

  def test_it_reports_counts_and_the_gem_reaches_child_processes
    result = run_suite('def test_child = assert(system(RbConfig.ruby, "-rcumo", "-e", "exit CumoPool.attached?"))')
    assert_match(/made_up_test.rb +gem +3 tests, .* 0 failures.*; 1 allocations from the gem/, result.stdout)
    assert_predicate result.status, :success?
  end

  def test_no_file_runs_twice_at_once
    result = run_suite("def test_cache = (Dir.mkdir('cache'); sleep 1; Dir.rmdir('cache')) # #{"x" * 200_000}",
                       STOCK: 1, EAGER: 1)
    assert_equal 3, result.stdout.scan(/ 3 tests, .* 0 errors/).size
  end

  def test_only_a_failure_that_stock_cumo_does_not_share_counts
    assert_predicate run_suite("def test_broken = flunk", STOCK: 1).status, :success?
    result = run_suite("def test_broken = assert_nil(defined?(CumoPool))", STOCK: 1)
    assert_match(/test_broken\(MadeUpTest\).*Failed: made_up_test.rb/m, result.stdout)
    refute_predicate result.status, :success?
  end
end
