# frozen_string_literal: true

require_relative "../test_helper"
require_relative "command_line"

class GrowthTest < CumoPoolTest
  include CommandLine

  # Profiles +steps+ runs of +step+, with buffers and with Cumo's arrays, and with `kept` both outliving
  # the profile and not. Gives the number of growing lines for each.
  def growing_lines(step, steps: 200, env: {})
    in_child(<<~RUBY, cumo: true, env:)
      [CumoPool.method(:allocate), method(:cumo_array)].product([true, false]).map do |maker, outlives|
        make = maker.to_proc
        outer = []
        3.times { GC.start }
        profile = CumoPool.profile do
          garbage do
            kept = outlives ? outer : []
            #{steps}.times do |i|
              make.call(MIB)
              #{step}
            end
          end
        end
        profile.growing.size
      end
    RUBY
  end

  def test_a_leak_whose_owner_has_returned_is_named_first
    write("app.rb", <<~RUBY)
      WEIGHTS = CumoPool.allocate(600 << 20)
      def main; h = []; 100.times { h << CumoPool.allocate(4 << 20) }; end; main
    RUBY
    result = cumo_pool("run", "--report", "out.html", "app.rb")
    assert_match(%r{^h keeps growing, by [\d.]+ .iB/s, from app\.rb:2, which (reached|still holds) 400 MiB},
                 result.stderr)
    assert_equal ["app.rb:2", "app.rb:1"], page_data("out.html")["lines"].map { _1["location"] }
  end

  # The verdict on a profile of +epochs+ that each keep 40 MiB in +blocks+, among +temporaries+.
  def verdicts_of_short_runs(runs)
    in_child(<<~RUBY, cumo: true)
      #{runs}.product([true, false]).map do |(epochs, blocks, temporaries), outlives|
        outer = []
        CumoPool.profile do
          garbage do
            kept = outlives ? outer : []
            epochs.times do
              temporaries.times { cumo_array(KIB) }
              blocks.times { kept << CumoPool.allocate(40 * MIB / blocks) }
            end
          end
        end.verdict
      end
    RUBY
  end

  def test_a_short_run_names_the_line_or_says_that_it_is_too_short
    line = File.readlines(__FILE__).index { _1.include?("40 * MIB / blocks) }") } + 1
    verdicts_of_short_runs([4, 5, 6].product([1, 10], [1, 200])).each do |verdict|
      assert_match(/\A(The run was too short to tell whether )?\S+:#{line} keeps growing/, verdict)
    end
    verdicts_of_short_runs([[5, 1, 0], [5, 1, 200]]).values_at(0, 2).each do |verdict|
      assert_match(/\A\S+:#{line} keeps growing, .* 200 MiB/, verdict)
    end
    verdicts_of_short_runs([[2, 1, 0], [3, 1, 0], [3, 1, 200]]).each { assert_match(/\AThe run was too short/, _1) }
  end

  def test_a_leak_grows
    assert_equal [1] * 4, growing_lines("kept << make.call(MIB)")
  end

  def test_a_leak_grows_under_rubys_own_pacing
    assert_equal [1] * 4, growing_lines("kept << make.call(KIB)", env: { CUMO_MEMORY_POOL_GC: "0" })
  end

  def test_a_leak_grows_among_the_garbage_of_its_own_line
    assert_equal [1] * 4, growing_lines("kept << Array.new(8) { make.call(KIB) }.first")
  end

  def test_a_history_that_each_step_replaces_by_a_longer_one_grows
    assert_equal [1] * 4, growing_lines("kept[0] = make.call((i + 1) * 10 * KIB)")
    assert_equal [1] * 4, growing_lines("kept[0] = make.call((i + 100) * KIB)", steps: 20)
  end

  def test_caches_that_each_step_replaces_by_longer_ones_grow
    step = "kept.replace(Array.new(12) { make.call((i + 1) * KIB) })"
    assert_equal [1] * 4, growing_lines(step, steps: 64)
  end

  def test_a_replaced_history_is_reported_with_what_it_holds
    write("app.rb", "history = nil\n1.upto(48) { history = CumoPool.allocate(_1 * (32 << 20)) }")
    result = cumo_pool("run", "--report", "out.html", "--limit", "6GiB", "app.rb")
    assert_match(/^history keeps growing, by .* from app\.rb:2, which still holds 1\.5 GiB\.$/, result.stderr)
  end

  def test_longer_and_longer_temporaries_a_window_and_a_cache_for_each_request_do_not
    assert_equal [0] * 4, growing_lines("garbage { make.call((i + 1) * KIB) }")
    assert_equal [0] * 4, growing_lines("kept[0] = make.call([i + 1, 90].min * KIB)")
    assert_equal [0] * 4, growing_lines("kept[0] = make.call((i % 40 + 1) * KIB)")
  end

  def test_a_loop_with_no_leak_does_not
    assert_equal [0] * 4, growing_lines("kept[0] = make.call(MIB)")
  end

  def test_a_cache_that_fills_and_stays_level_does_not
    assert_equal [0] * 4, growing_lines("kept[i % 100] ||= make.call(MIB)")
    assert_equal [0] * 4, growing_lines("kept[i % 60] = make.call(MIB)")
  end

  def test_a_warm_up_does_not
    assert_equal [0] * 4, growing_lines("kept.concat(Array.new(30) { make.call(KIB) }) if i < 3")
  end

  def test_with_no_collection_a_leak_is_told_from_garbage_and_from_blocks_freed_by_hand
    in_child(<<~RUBY)
      GC.disable
      kept = []
      collections = GC.count
      profile = CumoPool.profile do
        100.times do
          garbage { CumoPool.allocate(2 * KIB) }
          CumoPool.allocate(MIB).free
          kept << CumoPool.allocate(KIB)
        end
        assert_equal collections, GC.count
      end
      assert_equal [100 * KIB], profile.growing.map(&:surviving_bytes)
    RUBY
  end

  def test_the_rate_is_in_bytes_a_second
    kept = []
    profile = CumoPool.profile { 20.times { (kept << CumoPool.allocate(KIB)) && sleep(0.002) } }
    # It is taken over the last three quarters, which last at least their sleeps and at most the whole run.
    assert_includes((15 * KIB / profile.seconds)..(KIB / 0.002), profile.lines.first.growth_rate)
  end

  def test_a_profile_collects_a_logarithmic_number_of_times_and_not_for_a_steady_loop
    steady, leaking = in_child(<<~RUBY)
      kept = []
      [-> { CumoPool.allocate(8).free }, -> { kept << CumoPool.allocate(8) }].map do |step|
        CumoPool.profile do
          (0...20_000).count { count = GC.count; step.call; GC.count > count && %i[capi method].include?(GC.latest_gc_info(:gc_by)) }
        end.value
      end
    RUBY
    assert_equal 0, steady
    assert_includes 5..40, leaking
  end
end
