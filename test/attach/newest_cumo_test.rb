# frozen_string_literal: true

require_relative "../test_helper"

# Where the newest Cumo differs from 0.5.9: that the stand-in plays each, and that the gem copes.
class NewestCumoTest < CumoPoolTest
  parallelize_me!

  def test_its_own_pool_takes_off_and_false_in_any_case
    %w[off False].each do |setting|
      env = { CUMO_MEMORY_POOL: setting }
      assert_equal [true, false], on_both("memory_pool.enabled?", features: ["cumo"], env:)
    end
  end

  def test_a_pool_enabled_before_the_gem_stays_on_whatever_the_variable_said
    %w[OFF off False].each do |setting|
      assert in_child('memory_pool.enable; require "cumo_pool"; CumoPool.attached? && memory_pool.enabled?',
                      cumo: true, features: ["cumo"], env: { CUMO_MEMORY_POOL: setting }), setting
    end
  end

  def test_it_works_in_the_primary_context
    assert_equal [false, true], on_both(<<~RUBY)
      kept, context = cumo_array(KIB), driver.current_context
      Cumo::CUDA::Runtime.cudaSetDevice(0)
      context == driver.current_context
    RUBY
  end

  def test_a_frozen_array_refuses_free
    assert_equal [true, :refused], on_both("begin; cumo_array(KIB).freeze.free; rescue FrozenError; :refused; end")
  end

  def test_a_scalar_that_is_only_read_by_the_driver_or_used_by_kernels_stays_on_the_card
    assert_equal [[false, true], [true, true]], on_both(<<~RUBY)
      read = Array.new(4) { cumo_array(1).tap(&:extract_cpu) }
      lazy = Array.new(4) { Cumo::SFloat.cast(2).allocate.fill_bytes(0) }
      [read, lazy].map { driver.allocation(_1.last.address).resident }
    RUBY
  end

  def test_a_read_on_a_stream_waits_for_the_device_and_moves_nothing
    assert in_child(<<~RUBY, cumo: true)
      read = Cumo::CUDA::Stream.new.with { Array.new(4) { cumo_array(1).tap(&:extract_cpu) } }
      driver.allocation(read.last.address).resident
    RUBY
  end

  def test_what_the_host_still_touches_is_placed_there
    assert_equal [[false, true, true]] * 2, on_both(<<~RUBY)
      mask = Cumo::Bit.new(4096).allocate
      Array.new(3) { !driver.allocation(mask.list.address).resident }
    RUBY
  end

  def test_the_stream_belongs_to_the_ruby_thread_and_its_fibers
    in_child(<<~RUBY, cumo: true)
      address = -> { cumo_array(MIB).then { |array| array.address.tap { array.free } } }
      on_null, stream = address.call, Cumo::CUDA::Stream.new
      Thread.new { stream.use }.join
      assert_equal on_null, Thread.new(&address).value
      stream.use
      refute_equal on_null, on_stream = address.call
      assert_equal on_stream, Fiber.new { address.call }.resume
    RUBY
  end

  # Between two switches of threads, which Ruby makes at most every 100 ms, the busy thread cannot have counted.
  def test_the_eight_methods_and_the_end_of_a_stream_keep_the_gvl
    in_child(<<~RUBY, cumo: true)
      turns = 0
      Thread.new { loop { turns += 1 } }
      calls = %i[disable enable enabled? n_free_blocks used_bytes free_bytes total_bytes free_all_blocks].to_h { [_1, memory_pool.method(_1)] }
      calls[:destroy] = -> { Cumo::CUDA::Stream.new.tap { _1.with { cumo_array(MIB).free } }.destroy }
      calls[:finalizer] = -> { garbage { 3.times { Cumo::CUDA::Stream.new.with { cumo_array(MIB).free } } }.then { GC.start } }
      switches = calls.transform_values { |call| 10.times.count { turns.then { |before| call.call.then { turns != before } } } }
      assert_empty switches.select { _2 > 3 }
    RUBY
  end

  # Such an interrupt is delivered as soon as a thread gives up the GVL to block.
  def test_the_eight_methods_and_the_hooks_deliver_no_pending_interrupt
    in_child(<<~RUBY, cumo: true)
      calls = %i[disable enable enabled? n_free_blocks used_bytes free_bytes total_bytes free_all_blocks].map { memory_pool.method(_1) }
      calls << -> { Cumo::CUDA::Stream.new.tap { _1.with { cumo_array(MIB).free } }.destroy }
      calls << -> { 100.times { cumo_array(16 * MIB).search(true) && Cumo::CUDA::PinnedMemory.new(MIB) } }
      calls.each do |call|
        finished = false
        assert_raises(IOError) do
          Thread.handle_interrupt(IOError => :on_blocking) do
            Thread.current.raise(IOError)
            finished = call.call.then { true }
          end
        end
        assert finished, call.inspect
      end
    RUBY
  end

  def test_no_interrupt_is_lost_while_streams_and_pinned_buffers_come_and_go
    in_child(<<~RUBY, cumo: true)
      delivered = 300.times.count do
        started, is_raised = Queue.new, false
        thread = Thread.new do
          started << true
          rounds = 0
          until (rounds += is_raised ? 1 : 0) > 100
            stream = Cumo::CUDA::Stream.new.tap { _1.with { cumo_array(32 * MIB) } }
            # The end of a time slice would cut Cumo's own `destroy` in half too.
            Thread.handle_interrupt(IOError => :on_blocking) { stream.destroy } if rand(2).zero?
            Cumo::CUDA::PinnedMemory.new(8 * MIB).then { Thread.pass if rand(4).zero? }
          end
        rescue IOError
          :delivered
        end
        started.pop
        is_raised = Thread.handle_interrupt(Object => :never) { thread.raise(IOError) || true }
        thread.value == :delivered
      end
      assert_equal 300, delivered
    RUBY
  end

  def test_page_locked_memory_counts_as_garbage_in_a_scope_too
    ["->(&it) { it.call }", "CumoPool.method(:scope)"].each do |scope|
      most = in_child(<<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_GARBAGE: "64MiB" })
        scope = #{scope}
        Array.new(200) do
          scope.call { Cumo::CUDA::PinnedMemory.new(8 * MIB).bytesize }
          driver.calls(:cuMemHostAlloc) - driver.calls(:cuMemFreeHost)
        end.max
      RUBY
      assert_operator most * 8 * MIB, :<=, (64 + (3 * 8)) * MIB
    end
  end

  def test_a_lasting_workspace_outlives_the_scope_that_first_needed_it
    in_child(<<~RUBY, cumo: true)
      2.times { CumoPool.scope { cumo_array(MIB).then { Cumo::StandIn.solve } } }
      GC.start
      memory_pool.free_all_blocks
      Cumo::StandIn.solve
      Cumo::CUDA::Runtime.cudaDeviceSynchronize
      assert_equal 32 * MIB + 512, memory_pool.used_bytes
    RUBY
  end

  def test_a_pool_that_holds_the_workspace_refuses_to_close_and_stays_usable
    in_child(<<~RUBY, cumo: true)
      pool = CumoPool::Pool.new(kind: :managed)
      CumoPool.with_allocator(pool) { Cumo::StandIn.solve }
      assert_match(/cuSOLVER/, assert_raises(CumoPool::Error) { pool.close }.message)
      Cumo::StandIn.solve
      assert_equal "usable", pool.allocate(6).write("usable").read
    RUBY
  end

  private

  def default_cumo = { flavour: :newest }
  def on_both(code, **options) = %i[tested newest].map { in_child(code, cumo: { flavour: _1 }, **options) }
end
