# frozen_string_literal: true

require_relative "../test_helper"

# Whatever Ruby lacks, the gem loads, attaches and holds its limit. Only the feature that needs it is lost.
class CapabilitiesTest < CumoPoolTest
  parallelize_me!

  YIELDS = /\Acumo_pool: scopes only yield.*because .*\n\z/
  PRIVATE_SYMBOLS = /rb_objspace_|rb_vm_lock/

  # What works in any case, and then whether each feature does.
  TRIAL = <<~RUBY
    assert CumoPool.attached?
    2000.times { cumo_array(MIB) }
    assert_operator driver.peak_bytes, :<, 256 * MIB
    minors = CumoPool.stats[:minor_collections]
    assert_raises(Cumo::CUDA::OutOfMemoryError) { Array.new(3) { cumo_array(400 * MIB) } }
    made = []
    2.times { CumoPool.scope(state: made) { CumoPool.keep(made.size) and (($last = cumo_array(KIB)).size) } }
    { off: CumoPool.const_get(:Native).capabilities.select { _1[1] }.map(&:first),
      minors: minors.positive?, frees: $last.inspect.include?("empty"),
      lines: CumoPool.profile { cumo_array(KIB) }.lines.any?(&:path) }
  RUBY

  WHOLE = { off: [], minors: true, frees: true, lines: true }.freeze

  {
    "statistics" => { off: %w[statistics pacing scopes], minors: false, frees: false },
    "frames" => { off: %w[frames scopes], frees: false, lines: false },
    "fibers" => { off: %w[fibers pacing scopes], frees: false },
    "pacing" => { off: %w[pacing] },
    "scopes" => { off: %w[scopes], frees: false }
  }.each do |name, losses|
    define_method("test_without_#{name}") do
      stderr = losses.key?(:frees) ? YIELDS : /\A\z/
      assert_equal WHOLE.merge(losses), trial(env: { CUMO_POOL_TEST_WITHOUT: name }, stderr:)
    end
  end

  def test_a_tested_ruby_has_them_all
    assert_equal WHOLE, trial
  end

  # The library's folder is chosen by the version, so the constant changes only once that is known.
  def test_a_ruby_that_was_never_tested
    disguise = <<~RUBY.gsub("\n", "; ")
      rename = -> { Object.send(:remove_const, :RUBY_VERSION) && Object.const_set(:RUBY_VERSION, "4.1.0") }
      is_loading = ->(call) { call.method_id == :require_relative && call.path.end_with?("/native.rb") }
      TracePoint.new(:c_call) { |call| rename.call && call.disable if is_loading.call(call) }.enable
      require "cumo_pool"
    RUBY
    assert_equal WHOLE.merge(off: %w[fibers pacing scopes], frees: false),
                 trial(disguise, features: ["cumo"], stderr: /\A.*not been tested on ruby 4\.1\.0\n\z/)
  end

  def test_another_collector
    skip "Ruby has had a choice of collectors since 3.4" unless GC.respond_to?(:config)
    disguise = "def GC.config(**) = { implementation: 'mmtk' }; require 'cumo_pool';"
    assert_equal WHOLE.merge(off: %w[pacing scopes], frees: false),
                 trial(disguise, features: ["cumo"], stderr: /\A.*the collector is mmtk.*\n\z/)
  end

  def test_a_missing_private_symbol
    builds = TestSupport::Builds
    folder = builds.once("hide_symbol") { builds.library(_1, "hide.so", "#{builds::ROOT}/test/support/hide_symbol.c") }
    env = { LD_PRELOAD: "#{folder}/hide.so", HIDDEN_SYMBOL: "rb_objspace_reachable_objects_from" }
    assert_equal WHOLE.merge(off: %w[scopes], frees: false),
                 trial(env:, stderr: /\A.*does not export rb_objspace.*\n\z/)
  end

  def test_the_library_links_to_no_private_symbol
    imports = IO.popen(["nm", "--dynamic", "--undefined-only", $LOADED_FEATURES.grep(%r{/cumo_pool\.so\z}).first],
                       &:read)
    assert_includes imports, "rb_gc_stat"
    refute_match PRIVATE_SYMBOLS, imports
  end

  private

  def trial(first = "", env: {}, **options)
    in_child(first + TRIAL, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "1GiB", **env }, **options)
  end
end
