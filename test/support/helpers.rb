# frozen_string_literal: true

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

module TestSupport
  autoload :Driver, File.join(__dir__, "driver")
  autoload :FakeDriver, File.join(__dir__, "fake_driver")

  def self.driver = @driver ||= ENV.key?("FAKE_CUDA_MODE") ? FakeDriver.new : Driver.new

  # What both a test and a snippet in a child process can call.
  module Helpers
    def driver = TestSupport.driver
    def memory_pool = Cumo::CUDA::MemoryPool
    def counters = %i[used_bytes free_bytes total_bytes n_free_blocks].to_h { [_1, memory_pool.public_send(_1)] }
    def check_invariants = CumoPool.const_get(:Native).check
    def cumo_array(bytes) = Cumo::UInt8.new(bytes).allocate
    def resident_bytes = Integer(File.read("/proc/self/status")[/^VmRSS:\s*(\d+)/, 1]) * KIB

    # Runs the block on a stack of its own, so that no stale pointer keeps its garbage alive. A
    # Fiber stays on this thread, and so in its CUDA context.
    def garbage
      Fiber.new do
        yield
        nil
      end.resume
    end
  end
end
