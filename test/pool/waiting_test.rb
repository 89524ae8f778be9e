# frozen_string_literal: true

require_relative "../test_helper"

# What other threads can do while one waits for the card, and what an interrupt then does to it.
class WaitingTest < CumoPoolTest
  parallelize_me!

  # Runs `work` on a thread until it waits for a stalled kernel, yields that thread, and lets it finish. If the
  # waiting thread kept the GVL, or a lock that the block needs, the child would hang.
  BEHIND_A_KERNEL = <<~RUBY.gsub("\n", "; ")
    def behind_a_kernel(work, stream: driver.create_stream(blocking: true))
      driver.fill(driver.allocate(KIB), KIB, 1, stream:)
      waits = -> { driver.calls(:cuCtxSynchronize) + driver.calls(:cuStreamSynchronize) }
      before = waits.call
      driver.stall(stream) do
        thread = Thread.new(&work).tap { _1.report_on_exception = false }
        Thread.pass while thread.alive? && waits.call == before
        assert_predicate thread, :alive?
        yield thread
        thread
      end.value
    end
  RUBY

  def waiting(code, **options) = in_child(BEHIND_A_KERNEL + code, timeout: 60, **options)

  def test_borrowing_a_hole_and_taking_it_back_stop_no_other_thread_and_no_free
    waiting(<<~RUBY)
      pool = CumoPool::Pool.new(kind: :device, initial_size: 8 * MIB, limit: 8 * MIB)
      kept = Array.new(3) { pool.allocate(MIB) }
      other = CumoPool::Stream.new
      behind_a_kernel(-> { pool.allocate(4 * MIB, stream: other) }) { kept.pop.free }.free
      assert_equal 4 * MIB, behind_a_kernel(-> { pool.allocate(4 * MIB) }) { kept.pop.free }.size
    RUBY
  end

  def test_releasing_a_segment_stops_no_other_thread_and_no_free
    waiting(<<~RUBY, env: { CUMO_MEMORY_POOL_LIMIT: "1GiB" })
      kept = CumoPool.allocate(MIB)
      CumoPool.allocate(600 * MIB).free
      assert_equal 700 * MIB, behind_a_kernel(-> { CumoPool.allocate(700 * MIB) }) { kept.free }.size
    RUBY
  end

  def test_a_resize_that_is_interrupted_while_it_waits_is_finished_and_recorded
    waiting(<<~RUBY, features: %w[cumo_pool tempfile])
      stream, file, buffer = CumoPool::Stream.new, Tempfile.new, nil
      profile = CumoPool.profile do
        CumoPool.trace(file.path) do
          buffer = CumoPool.allocate(KIB, stream:)
          assert_raises(IOError) { behind_a_kernel(-> { buffer.resize(64 * MIB) }, stream:) { _1.raise(IOError) } }
        end
      end
      assert_equal [64 * MIB] * 2, [buffer.size, profile.referenced_bytes]
      assert_match(/allocate,0x\#{buffer.address.to_s(16)},\#{64 * MIB},/, file.read)
    RUBY
  end

  def test_a_free_that_is_interrupted_while_it_waits_is_finished_and_reported_to_ruby
    waiting(<<~RUBY, env: { CUMO_MEMORY_POOL: "OFF" })
      GC.disable
      buffer = CumoPool.allocate(64 * MIB)
      reported = GC.stat(:malloc_increase_bytes)
      assert_raises(IOError) { behind_a_kernel(-> { buffer.free }) { _1.raise(IOError) } }
      assert_predicate buffer, :freed?
      assert_operator GC.stat(:malloc_increase_bytes), :<, reported - 32 * MIB
    RUBY
  end
end
