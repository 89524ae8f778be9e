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
