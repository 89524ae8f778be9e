# frozen_string_literal: true

require_relative "../test_helper"

# A transfer whose last wait is refused must not touch its memory once the caller has moved on.
class RefusedWaitsTest < CumoPoolTest
  parallelize_me!

  # The waits before the transfer pass. The fake runs queued work only at `driver.finish`.
  PRELUDE = <<~RUBY.tr("\n", ";")
    def refuse_waits(foreign: false, cumo: false)
      driver.inject(:cuStreamSynchronize, nth: foreign ? 1 : 2, for_good: true)
      driver.inject(:cuCtxSynchronize, nth: foreign || cumo ? 2 : 1, for_good: true) { yield }
    rescue Cumo::CUDA::RuntimeError
      :refused
    end
    pool = CumoPool::Pool.new(kind: :device)
  RUBY
  STREAMS = { null: "nil", own: "CumoPool::Stream.new", foreign: "driver.create_stream" }.freeze

  def test_to_binary_is_complete_when_it_returns
    in_child(PRELUDE + <<~RUBY, cumo: true)
      array = Cumo::UInt8.from_binary("a" * MIB)
      string = refuse_waits(cumo: true) { array.to_binary }
      assert_equal MIB, string.count("a")
      string.tr!("a", "b")
      driver.finish
      assert_equal MIB, string.count("b")
    RUBY
  end

  def test_store_binary_is_done_with_the_string_when_it_returns
    in_child(PRELUDE + <<~RUBY, cumo: true)
      array, string = cumo_array(MIB), "a" * MIB
      refuse_waits(cumo: true) { array.store_binary(string) }
      string.tr!("a", "b")
      driver.finish
      assert_equal MIB, array.to_binary.count("a")
    RUBY
  end

  STREAMS.each do |name, stream|
    foreign = name == :foreign

    define_method("test_a_read_on_the_#{name}_stream_needs_no_last_wait") do
      in_child(PRELUDE + <<~RUBY)
        buffer = pool.allocate(KIB, stream: #{stream}).write("a" * KIB)
        assert_equal ["a" * KIB, 0], [refuse_waits(foreign: #{foreign}) { buffer.read }, driver.pending]
      RUBY
    end

    define_method("test_host_buffers_are_left_alone_after_a_copy_on_the_#{name}_stream") do
      in_child(PRELUDE + <<~RUBY)
        buffer = pool.allocate(KIB, stream: #{stream})
        host = CumoPool::Pool.new(kind: :host).allocate(KIB).write("a" * KIB)
        assert_equal :refused, refuse_waits(foreign: #{foreign}) { buffer.copy_from(host) }
        host.write("b" * KIB)
        assert_equal "a" * KIB, buffer.read
        refuse_waits(foreign: #{foreign}) { host.copy_from(buffer) }
        host.write("c" * KIB)
        driver.finish
        assert_equal "c" * KIB, host.read
      RUBY
    end

    { write: 'write("a" * KIB)', fill: "zero" }.each do |change, call|
      define_method("test_a_refused_#{change}_on_the_#{name}_stream_never_lands_in_the_next_block") do
        in_child(PRELUDE + <<~RUBY)
          stream = #{stream}
          buffer = pool.allocate(KIB, stream:)
          assert_equal :refused, refuse_waits(foreign: #{foreign}) { buffer.#{call} }
          buffer.free
          fresh = pool.allocate(KIB, stream:)
          driver.fill(fresh.address, KIB, 7, stream:)
          driver.synchronize(stream || 0)
          driver.finish
          assert_equal "\\7" * KIB, fresh.read
        RUBY
      end
    end
  end
end
