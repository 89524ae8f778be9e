# frozen_string_literal: true

# Tests inherit from CumoPoolTest. This process has the gem loaded on the host backend and can reach
# only the fake driver. Whatever needs a fresh pool, a setting, a driver or Cumo runs in a child:
#
#   value = in_child(<<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "1GiB" })
#     kept = cumo_array(MIB)
#     assert_equal MIB, memory_pool.used_bytes    # assertions and skips count as the test's own
#     driver.calls(:cuMemAllocManaged)            # the last value comes back, if it is plain data
#   RUBY
#
#   in_child(code, stderr:, ...)  also asserts a clean exit, no complaint from the fake driver, and
#                                 an empty (or matching) stderr; returns the value
#   run_ruby(code, ...)           returns #value, #stdout, #stderr, #status and #complaints
#   run_command(*argv, ...)       the same for any program; also takes chdir:
#
#   driver:    :fake (the default), :cuda11, :stub, :no_device, :no_concurrent_access,
#              :none (no libcuda at all) or :host (the fake, with the host backend chosen)
#   cumo:      true for the stand-in (support/stand_in/cumo.rb), or any of
#              { link: :default | :symbolic | :no_plt | :static, flavour: :tested (Cumo 0.5.9) | :newest (0.14.1) }
#              A class can set defaults for these in #default_cumo, as attach/flavours_test.rb does.
#   features:  what to require first; by default "cumo", if any, and then "cumo_pool"
#   env:       more variables; the caller's CUMO_MEMORY_POOL* are never inherited
#   wrapper:   words to put before `ruby`, such as %w[valgrind -q]
#   timeout:   seconds until the child counts as hung
#
# Tests and snippets alike have KIB, MIB, GIB and support/helpers.rb. Its `driver` launches kernels
# and makes streams and contexts (support/driver.rb), and on the fake also injects errors, stalls
# streams and counts calls and leaks (support/fake_driver.rb). gpu/gpu_helper.rb gives the same
# interface on a card, so a module of tests can be included on both sides.

abort "test/gpu runs apart from the other tests: use rake test:gpu" if defined?(GpuTest)

require "minitest/autorun"
require_relative "support/child"
require_relative "support/helpers"

# A shell starts background jobs with SIGINT ignored. Children would inherit that, and never see Ctrl-C.
trap("INT", "DEFAULT")

class CumoPoolTest < Minitest::Test
  include TestSupport::Child
  include TestSupport::Helpers
end

TestSupport::Child.confine(:host)
require "cumo_pool"
