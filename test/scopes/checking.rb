# frozen_string_literal: true

# CUMO_MEMORY_POOL_SCOPE=check, for the stand-in and for a real Cumo alike.
module ScopeChecking
  def test_check_frees_nothing_and_names_once_each_line_that_escapes
    lines, first = checked(<<~RUBY)
      $escaped, early, first = [], fresh, __LINE__
      GC.disable
      3.times do
        $result = CumoPool.scope(keep: $roots = []) do
          $escaped << early + 1
          $escaped << CumoPool.allocate(KIB)
          $escaped << CumoPool.scope { early * 2 }[0..1]
          $escaped << early[0..1] << CumoPool.keep(early + 1) << (early + 1).freeze
          $roots << ((early + 1) * 2) + CumoPool.scope { (early + 1) * 2 }
          (early + 1) * 2
        end
      end
      assert_equal [[:live], NUMBERS.map { _1 + 1 }], [states($escaped).uniq, $escaped.first.to_a]
      first
    RUBY
    held = lines.filter_map { _1[/\Acumo_pool: #{__FILE__}:(\d+): .*held by \$escaped → Array.*CumoPool.keep$/, 1] }
    assert_equal [4, 5, 6], held.map { Integer(_1) - first }.sort, lines.join
  end

  def test_check_tells_a_use_from_a_mere_holder_and_counts_both_with_warnings_off
    lines, first = checked(<<~RUBY, RUBYOPT: "-W0")
      CumoPool.scope { ($unused = fresh).size }
      CumoPool.scope { ($used = fresh).size }
      $unused.shape && $used.to_a
      __LINE__ - 3
    RUBY
    assert_match(/:#{first + 2} after its scope/, lines.grep(/USED/).first)
    assert_equal "cumo_pool: checked 2 scopes: 1 used after their scope, 2 still held, 0 left early\n", lines.last
  end

  def test_check_finds_nothing_in_a_correct_program_and_says_so
    lines, = checked(<<~RUBY)
      x = fresh
      $half = CumoPool.scope { Array.new(100) { x + 1 }.first(50) }
      CumoPool.scope { ($by_hand = [x + 1, CumoPool.allocate(8)]).each(&:free).size }
      CumoPool.scope(state: model = [x + 1]) { model[0] += 1 }
      [*$half, *model].each(&:to_a)
    RUBY
    assert_equal ["cumo_pool: checked 3 scopes: 0 used after their scope, 0 still held, 0 left early\n"], lines
  end

  def test_check_names_each_caller_of_a_helper_with_its_holder
    lines, first = checked(<<~RUBY)
      def twice(array) = array * 2
      cache, log = {}, []
      CumoPool.scope do
        cache[:a] = twice(fresh)
        log.push(twice(fresh)).size
      end
      __LINE__ - 6
    RUBY
    assert_equal 3, lines.size, lines.join
    assert_match(/:#{first}: .*called from #{__FILE__}:#{first + 3}\).*held by cache → Hash/, lines[0])
    assert_match(/:#{first}: .*called from #{__FILE__}:#{first + 4}\).*held by log → Array/, lines[1])
  end

  def test_check_covers_state_and_scopes_that_are_left_early
    lines, first = checked(<<~RUBY)
      best = (model = [fresh]).first
      CumoPool.scope(state: model) { model[0] += 1 }
      2.times { CumoPool.scope { break fresh } }
      CumoPool.scope { break }
      assert_equal NUMBERS, best.to_a
      __LINE__ - 5
    RUBY
    assert_match(/:#{first + 1}: .*held by best/, lines[0])
    assert_match(/:#{first + 2}: this scope was left by return, break or throw/, lines[1])
    assert_match(/checked 4 scopes: 1 used after their scope, 1 still held, 1 left early/, lines.last)
  end

  private

  def checked(code, **env)
    result = run_ruby(code, cumo: true, features: scope_features, env: { CUMO_MEMORY_POOL_SCOPE: "check", **env })
    [result.stderr.force_encoding("UTF-8").lines, result.value]
  end
end
