# frozen_string_literal: true

require "minitest/autorun"
require_relative "../support/layers"

# Needs no build: `ruby test/project/layers_test.rb`.
class LayersTest < Minitest::Test
  CHECKOUT = TestSupport::Layers.of_checkout

  def faults_with(file, text)
    sources = CHECKOUT.sources.merge("ext/cumo_pool_core/src/#{file}" => text) { |_, old, added| added + old }
    TestSupport::Layers.new(sources, CHECKOUT.manual).faults.join("\n")
  end

  def test_the_code_follows_the_layer_tables
    assert_empty CHECKOUT.faults
  end

  def test_each_kind_of_fault_is_found
    assert_match(/imports pool against/, faults_with("arena/bins.rs", "use crate::pool::Pool;\n"))
    assert_match(/imports pool against/, faults_with("arena/bins.rs", "use crate::{base, pool};\n"))
    assert_match(/imports super against/, faults_with("arena/bins.rs", "use super::super::pool::Pool;\n"))
    assert_match(/re-exports/, faults_with("lib.rs", "pub use pool::Pool;\n"))
    assert_match(/wrong about.*extra/, faults_with("extra/mod.rs", ""))
    assert_match(/does not forbid/, faults_with("driver/safe.rs", ""))
    assert_match(/atomic/, faults_with("pool/lane.rs", "use std::sync::atomic::AtomicU32;\n"))
    assert_match(/named Pool/, faults_with("arena/bins.rs", "struct Pool;\n"))
  end
end
