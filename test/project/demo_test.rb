# frozen_string_literal: true

require_relative "../test_helper"

class DemoTest < CumoPoolTest
  parallelize_me!

  def demo(*arguments, **options)
    env = { CUMO_POOL_PREBUILT: 1, PATH: "#{RbConfig::CONFIG["bindir"]}:#{ENV.fetch("PATH")}" }
    run_command(File.expand_path("../../bin/demo", __dir__), *arguments, env:, **options)
  end

  { /Cumo 0.5.9 arrays/ => { cumo: true }, /host memory/ => { driver: :none } }.each do |subject, machine|
    define_method("test_it_compares_three_ways_with_#{machine.keys.first}") do
      result = demo("1", **machine)
      assert_predicate result.status, :success?, result.stderr
      assert_match subject, result.stdout
      assert_match(/Ruby's pacing +the gem's pacing +a scope.*^result +(\d+) +\1 +\1$/m, result.stdout)
    end
  end

  def test_a_scope_needs_the_fewest_collections_and_the_least_memory
    text = demo("300", driver: :none).stdout
    collections, peaks = %w[collections peak].map { text[/^#{_1}.*/].scan(/\d+/).map(&:to_i) }
    assert_operator collections.last, :<, collections.first, text
    assert_operator peaks.last, :<, peaks.first(2).min, text
  end

  def test_it_uses_buffers_on_a_gpu_without_cumo
    skip "Cumo is installed" if Gem.find_files("cumo.rb").any?
    assert_match(/buffers on the GPU.*^result +(\d+) +\1 +\1$/m, demo("3").stdout)
  end

  def test_it_refuses_a_bad_step_count
    assert_match(/Usage/, demo("many").stderr)
  end
end
