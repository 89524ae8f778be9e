# frozen_string_literal: true

require_relative "../test_helper"
require_relative "scenario"

# `rake test:valgrind`. Ruby itself reads unset memory and leaks at exit, so only what passes through
# the extension counts.
class ValgrindTest < CumoPoolTest
  parallelize_me!

  OPTIONS = %w[--xml=yes --undef-value-errors=no --leak-check=full --show-leak-kinds=definite
               --num-callers=40 --fair-sched=yes].freeze
  OURS = %r{/cumo_pool\.so\z}
  FEATURES = ["cumo_pool", File.join(__dir__, "scenario.rb")].freeze

  def test_random_programs
    assert_clean(<<~RUBY)
      require "cumo"
      shared = { allocators: Robustness::Program.allocators, mailbox: Queue.new, bits: 12 }
      Array.new(2) { |i| Thread.new { Robustness::Program.new(#{Minitest.seed} + i, **shared).run(3000).finish } }.each(&:join)
      GC.start
    RUBY
  end

  def test_every_feature_with_failures_on_the_way
    assert_clean(<<~RUBY)
      require "cumo"
      cumo_array(8).tap(&:to_binary).free # takes the staging buffer
      Robustness::Scenario::SCENES.product([1 << 30, 40]) do |scene, nth|
        scenario = Robustness::Scenario.new(lasting: 1)
        driver.inject(nth:) { scenario.public_send(scene) }
        scenario.verify
      end
      20.times { assert_raises(Cumo::CUDA::OutOfMemoryError) { cumo_array(1 << 50) } }
    RUBY
  end

  private

  def assert_clean(code)
    Dir.mktmpdir do |folder|
      wrapper = ["valgrind", *OPTIONS, "--xml-file=#{folder}/report.xml"]
      in_child(code, cumo: { flavour: :newest }, features: FEATURES, wrapper:, timeout: 1200, stderr: //)
      report = File.read("#{folder}/report.xml")
      assert_includes report, "<state>FINISHED</state>"
      errors = report.scan(%r{<error>.*?</error>}m).select { ours?(_1) }
      assert errors.empty?, errors.first(5).map { describe(_1) }.join("\n\n")
    end
  end

  # A leak is ours if the extension called malloc. Ruby, called by it, keeps pointers that valgrind cannot follow.
  def ours?(error)
    objects = error.scan(%r{<obj>(.*?)</obj>}).flatten.grep_v(/vgpreload|libc\.so/)
    error.include?("<kind>Leak_") ? objects.first&.match?(OURS) : objects.any?(OURS)
  end

  def describe(error) = error.scan(%r{<(?:what|text|auxwhat|fn)>(.*?)</}).flatten.first(16).join("\n  ")
end
