# frozen_string_literal: true

require "pathname"
require_relative "../test_helper"

class ProfileTest < CumoPoolTest
  def test_it_tells_referenced_memory_from_garbage_by_line
    kept = []
    line = __LINE__
    profile = CumoPool.profile do
      garbage { 3.times { CumoPool.allocate(MIB) } }
      2.times { kept << CumoPool.allocate(1000) }
      CumoPool.allocate(500).free
      :done
    end
    assert_equal [3, 2, 4].map { [File.realpath(__FILE__), line + _1] }, profile.lines.map { [_1.path, _1.lineno] }
    columns = %i[allocations bytes referenced_bytes]
    assert_equal [[2, 2000, 2000], [3, 3 * MIB, 0], [1, 500, 0]], profile.lines.map { _1.to_h.values_at(*columns) }
    assert_equal [:done, 6, 2000], [profile.value, profile.allocations, profile.to_h[:referenced_bytes]]
    assert_match(/^ +1\.95 KiB .* \S*profile_test\.rb:#{line + 3}$/, profile.to_s.lines[1])
  end

  def test_garbage_at_the_peak_and_at_the_end
    [true, false].each do |cumo|
      figures = in_child(<<~RUBY, cumo: true)
        make = ->(bytes) { #{cumo} ? cumo_array(bytes) : CumoPool.allocate(bytes) }
        GC.disable
        kept = nil
        profile = CumoPool.profile do
          kept = make[MIB]
          garbage { 4.times { make[MIB] } }
          GC.start
          garbage { make[2 * MIB] }
        end
        profile.to_h.values_at(:peak_bytes, :peak_garbage_bytes, :referenced_bytes, :garbage_bytes)
      RUBY
      assert_equal [5 * MIB, 4 * MIB, MIB, 2 * MIB], figures
    end
  end

  def test_a_buffer_freed_by_hand_was_never_garbage
    profile = CumoPool.profile do
      CumoPool.allocate(MIB).free
      GC.start
    end
    assert_equal [MIB, 0], [profile.peak_bytes, profile.peak_garbage_bytes]
  end

  def test_frames_in_cumo_are_charged_to_their_caller
    line, charged = in_child(<<~RUBY, cumo: true)
      [__LINE__, CumoPool.profile { Cumo::SFloat.zeros(4) + 1 }.lines.map(&:lineno)]
    RUBY
    assert_equal [line], charged
  end

  def test_profiles_nest_and_see_other_threads
    inner = nil
    outer = CumoPool.profile do
      Thread.new { CumoPool.allocate(0) }.join
      inner = CumoPool.profile { CumoPool.allocate(7) }
    end
    assert_equal [[2, 7], [1, 7]], [outer, inner].map { [_1.allocations, _1.bytes] }
  end

  def test_an_exception_ends_the_profile
    assert_raises(IOError) { CumoPool.profile { @kept = CumoPool.allocate(1) and raise IOError } }
    error = assert_raises(Cumo::CUDA::OutOfMemoryError) { CumoPool.allocate(1 << 50) }
    refute_includes error.message, __FILE__
    assert_raises(ArgumentError) { CumoPool.profile }
  end

  def test_a_block_that_raises_or_throws_leaves_its_profile
    assert_raises(IOError) { CumoPool.profile { CumoPool.allocate(3) and raise IOError } }
    assert_equal 3, CumoPool.last_profile.bytes
    catch(:out) { CumoPool.profile { throw :out, CumoPool.allocate(4) } }
    assert_equal 4, CumoPool.last_profile.bytes
  end

  def test_a_profile_can_be_started_stopped_and_written
    assert_match(/start_profile first/, assert_raises(CumoPool::Error) { CumoPool.stop_profile }.message)
    CumoPool.start_profile
    assert_match(/stop_profile first/, assert_raises(CumoPool::Error) { CumoPool.start_profile }.message)
    CumoPool.allocate(5)
    profile = CumoPool.stop_profile
    assert_equal 5, profile.bytes
    Dir.mktmpdir do |folder|
      assert_includes File.binread(profile.write_html(Pathname(folder) / "page.html")), profile.lines.first.location
    end
  end

  def test_it_works_under_gc_stress_with_the_pool_off_and_in_a_ractor
    assert_equal [20, 100], in_child(<<~RUBY, cumo: true)
      Warning[:experimental] = false
      memory_pool.disable
      stressed = CumoPool.profile do
        GC.stress = true
        20.times { cumo_array(KIB) }
        GC.stress = false
      end
      ractor = Ractor.new { CumoPool.profile { CumoPool.allocate(100) }.tap(&:to_s).bytes }
      [stressed.allocations, ractor.respond_to?(:value) ? ractor.value : ractor.take]
    RUBY
  end
end
