# frozen_string_literal: true

require_relative "gpu_helper"

# The doctor's trial, about 2 MiB of managed memory, on a real Cumo.
class DoctorOnGpuTest < GpuTest
  EXE = File.join(TestSupport::Builds::ROOT, "exe/cumo-pool")

  { as_it_comes: {}, in_compatible_mode: { CUMO_COMPATIBLE_MODE: "ON" } }.each do |name, env|
    define_method("test_cumo_#{name}_passes") do
      result = run_command(RbConfig.ruby, EXE, "doctor", cumo: true, env:)
      assert_predicate result.status, :success?, result.stdout + result.stderr
      assert_match(/^Cumo .* tested with this gem on a card.*\nAttached +yes: .*\nReuse +yes.*\nResults +right/,
                   result.stdout)
    end
  end
end
