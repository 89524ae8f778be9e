# frozen_string_literal: true

require_relative "../test_helper"
require_relative "command_line"

class DoctorTest < CumoPoolTest
  include CommandLine

  def doctor(status, **options)
    result = cumo_pool("doctor", **options)
    assert_equal status, result.status.exitstatus, result.stdout + result.stderr
    result.stdout
  end

  def test_a_healthy_machine
    text = doctor(0, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "25%", CUMO_MEMORY_POOL_GC: "off" })
    [/^Ruby +#{RUBY_VERSION}/, /^Driver +CUDA \d+\.\d/, /^Card 1 .*16 GiB/, /^Cumo +0\.5\.9/, /^Attached +yes/,
     /_LIMIT +4 GiB +\(set to "25%"\)/, /_GC +off/, /_BACKEND +cuda +\(default\)/].each { assert_match _1, text }
  end

  def test_it_says_whether_this_cumo_has_met_a_card_and_tries_it
    assert_match(/^Cumo +0\.5\.9, which has been tested/, doctor(0, cumo: true))
    assert_match(/^Cumo +0\.14\.1, which has been tested/, doctor(0, cumo: { flavour: :newest }))
    later = write("later.rb", 'module Cumo; VERSION = "0.16.1"; end')
    text = doctor(0, cumo: { flavour: :newest }, env: { RUBYOPT: "-r#{later}" })
    assert_match(/^Cumo +0\.16\.1, which has not been tested.*0\.5\.9 and 0\.14\.1 have$/, text)
    assert_match(/^Attached +yes.*\nReuse +yes.*\nResults +right/, text)
  end

  def test_it_tries_a_scope_unless_they_are_off
    assert_match(/^Scope +right: .*array/, doctor(0, cumo: true))
    assert_match(/^Scope +not tried/, doctor(0, cumo: true, env: { CUMO_MEMORY_POOL_SCOPE: "off" }))
  end

  def test_with_the_pool_off_it_still_checks_results
    assert_match(/pool off\nResults +right/, doctor(0, cumo: true, env: { CUMO_MEMORY_POOL: "OFF" }))
  end

  {
    allocation: [/^Attached +PROBLEM: a test array/, "def allocate = self"],
    free: [/^Reuse +PROBLEM: a freed array/, "def free = true"],
    collection: [/^Reuse +PROBLEM: .*collection/, "def allocate = super.tap { ($kept ||= []) << self }"],
    result: [/^Results +PROBLEM: .*wrong/, "def +(other) = super(other + 1)"],
    scope: [/^Scope +PROBLEM: a scope did not free/, "def allocate = CumoPool.keep(super).tap { ($all ||= []) << _1 }"],
    kept_array: [/^Results +PROBLEM: .*changed/, "def sum = super.tap { ($first ||= self).fill(0) }"]
  }.each do |name, (expected, fault)|
    define_method("test_it_finds_a_cumo_with_a_bad_#{name}") do
      patch = write("fault.rb",
                    "require 'cumo'; [Cumo::UInt8, Cumo::DFloat].each { _1.prepend(Module.new { #{fault} }) }")
      assert_match expected, doctor(1, cumo: true, env: { RUBYOPT: "-r#{patch}" })
    end
  end

  def test_it_lists_every_variable_and_writes_no_file
    env = { CUMO_MEMORY_POOL_GARBAGE: "64MiB", CUMO_MEMORY_POOL_REPORT: path("page.html"),
            CUMO_MEMORY_POOL_TRACE: path("trace.csv") }
    text = doctor(0, cumo: true, env:)
    [/_GARBAGE +64 MiB +\(set to "64MiB"\)/, /_IDLE +10 s +\(default\)/, /_SCOPE +on +\(default\)/,
     /_REPORT +on +\(set to ".*page.html"\)/, /_SIGNAL +off +\(default\)/,
     /_TRACE +on +\(set to/].each { assert_match _1, text }
    assert_empty Dir.children(folder)
  end

  def test_it_warns_against_oversubscribing_without_concurrent_access
    assert_match(/Oversubscription does not work here/, doctor(0, cumo: true, driver: :no_concurrent_access))
    refute_match(/Oversubscription/, doctor(0, cumo: true))
  end

  def test_no_gpu_is_no_problem
    skip "a real Cumo is installed" if Gem.find_files("cumo.rb").any?

    assert_match(/no GPU.*host memory\nCumo +not installed/, doctor(0, driver: :none))
  end

  def test_it_says_why_attaching_fails
    assert_match(/^Attached +PROBLEM: no, because .*linked statically/, doctor(1, cumo: { link: :static }))
  end

  def test_it_names_a_broken_driver_and_a_bad_setting
    assert_match(/^Driver +PROBLEM: .*stub/, doctor(1, driver: :stub))
    assert_match(/PROBLEM: CUMO_MEMORY_POOL_LIMIT/, doctor(1, env: { CUMO_MEMORY_POOL_LIMIT: "lots" }))
  end
end
