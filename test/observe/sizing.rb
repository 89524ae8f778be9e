# frozen_string_literal: true

# Learning what a step needs and which size fits, for the stand-in and for a real Cumo alike.
module Sizing
  # It needs 17 blocks at once, and makes 100.
  STEP = <<~RUBY.gsub("\n", "; ")
    def step(bytes) = Array.new(16) { 5.times { cumo_array(bytes) }; cumo_array(bytes) }.tap { 4.times { cumo_array(bytes) } }.size
  RUBY

  def test_a_search_by_fits_gives_the_same_answer_each_time
    in_child(STEP + <<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "256MiB" })
      weights = cumo_array(32 * MIB)
      answers = Array.new(20) { (160..240).bsearch { |batch| !CumoPool.fits? { step(batch * 64 * KIB) } } - 1 }
      assert_equal 1, answers.uniq.size, answers.inspect
      assert_includes 170..224, answers.first
      assert_equal [32 * MIB] * 2, CumoPool.stats.values_at(:used_bytes, :reserved_bytes)
    RUBY
  end

  def test_fits_passes_other_errors_on_and_works_with_the_pool_off
    in_child(<<~RUBY, cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "64MiB" })
      assert_raises(IOError) { CumoPool.fits? { raise IOError } }
      assert_raises(Cumo::CUDA::RuntimeError) { CumoPool.fits? { raise Cumo::CUDA::RuntimeError, "(error=700)" } }
      assert_raises(ArgumentError) { CumoPool.fits? }
      Thread.current[:mode] = :training
      assert(CumoPool.fits? { assert_equal(:training, Thread.current[:mode]) && nil })
      assert_equal 1, Enumerator.new { |out| CumoPool.fits? { out << 1 } }.next
      memory_pool.disable
      assert_equal [true, false], [MIB, GIB].map { |bytes| CumoPool.fits? { cumo_array(bytes) } }
    RUBY
  end

  def test_the_peak_leaves_garbage_out
    in_child(STEP + <<~RUBY, cumo: true)
      earlier = cumo_array(64 * MIB)
      GC.disable
      [64 * KIB, 4 * MIB].product([:itself.to_proc, ->(it) { -> { CumoPool.scope(&it) } }]) do |bytes, wrap|
        measured = CumoPool.measure(peak: true, &wrap.call(-> { step(bytes) }))
        assert_in_epsilon 17 * bytes, measured.peak_bytes, 0.25
        assert_equal [16, 100 * bytes], [measured.value, measured.bytes]
        assert_match(/at once/, measured.to_s)
      end
      assert GC.enable, "the GC was left enabled"
    RUBY
  end

  def test_the_peak_counts_what_is_freed_by_hand_and_is_not_found_unasked
    in_child(<<~RUBY, cumo: true)
      assert_equal 12 * MIB, CumoPool.measure(peak: true) { [8, 4].map { cumo_array(_1 * MIB) }.each(&:free) }.peak_bytes
      assert_equal 0, CumoPool.measure(peak: true) { nil }.peak_bytes
      assert_nil CumoPool.measure { cumo_array(MIB) }.peak_bytes
    RUBY
  end
end
