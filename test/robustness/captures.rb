# frozen_string_literal: true

module Robustness
  # What the gem does while a stream is being captured, as tests for both the fake and a card.
  module Captures
    PRELUDE = <<~RUBY.tr("\n", ";")
      pool = CumoPool::Pool.new(kind: :device)
      def refused(&) = assert_match(/being captured/, assert_raises(Cumo::CUDA::RuntimeError, &).message)
    RUBY

    def test_a_captured_stream_is_refused_and_its_capture_survives
      in_child(PRELUDE + <<~RUBY)
        [driver.create_stream, CumoPool::Stream.new].each do |stream|
          buffer, spare = Array.new(2) { pool.allocate(KIB, stream:) }
          assert(driver.capture(stream) do
            spare.free
            refused { pool.allocate(KIB, stream:) }
            %i[record wait use_on].each { |name| refused { buffer.public_send(name, stream) } }
          end)
          assert_equal "after", pool.allocate(5, stream:).write("after").read
        end
      RUBY
    end

    def test_waits_that_would_break_a_blocking_streams_capture_are_refused_or_put_off
      in_child(PRELUDE + <<~RUBY)
        stream = CumoPool::Stream.new
        buffers = [stream, nil, driver.create_stream].map { pool.allocate(KIB, stream: _1) }
        used = pool.allocate(KIB).use_on(stream)
        assert(driver.capture(stream) do
          buffers.each { |buffer| refused { buffer.read } }
          %i[synchronize close].each { |name| refused { stream.public_send(name) } }
          used.free
          assert_equal 4 * KIB, pool.stats[:used_bytes]
        end)
        assert_equal 3 * KIB, pool.stats[:used_bytes]
      RUBY
    end

    [true, false].product([true, false]) do |blocking, apart|
      name = "a_#{"non_" unless blocking}blocking_capture_on_#{apart ? "another" : "this"}_thread"
      define_method("test_growth_and_release_spare_#{name}") do
        in_child(<<~RUBY)
          stream = driver.create_stream(blocking: #{blocking})
          pools = (driver.fake? ? %i[device pinned managed] : %i[device pinned]).map { CumoPool::Pool.new(kind: _1) }
          work = -> { pools.each { |pool| [1, 32 * MIB].each { pool.allocate(_1).free } }.each(&:free_all_blocks) }
          assert(driver.capture(stream) { #{apart ? "Thread.new { work.call }.join" : "work.call"} })
          # The thread is back in its own mode, which forbids this.
          refute(driver.capture(stream) { assert_raises(TestSupport::Driver::Error) { driver.allocate(1) } })
          pools.first.free_all_blocks
          assert_equal 0, driver.live[:allocations] if driver.fake?
        RUBY
      end
    end
  end
end
