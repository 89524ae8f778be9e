# frozen_string_literal: true

require_relative "command_line"

# Runs on the stand-in Cumo and on the real one.
module LeakReport
  include CommandLine

  # The leak allocates far less than the temporaries, holds less than they do at the peak, and is
  # not the first line to allocate.
  PROGRAM = <<~RUBY
    require "cumo"

    def step(history)
      Cumo::SFloat.zeros(2 * 1024 * 1024)
      history << Cumo::SFloat.zeros(64 * 1024) # the leak
      Cumo::SFloat.zeros(1024 * 1024)
    end

    WEIGHTS = Cumo::SFloat.zeros(256 * 1024)
    history = []
    60.times { step(history) }
    puts "attached: \#{CumoPool.attached?}"
  RUBY
  LEAK_LINE = PROGRAM.lines.index { _1.include?("the leak") } + 1

  def test_the_leaking_line_comes_first
    write("train.rb", PROGRAM)
    result = cumo_pool("run", "--report", "out.html", "train.rb", cumo: true, env: { CUMO_MEMORY_POOL_LIMIT: "768MiB" })
    assert_predicate result.status, :success?, result.stderr
    assert_equal "attached: true\n", result.stdout

    leak, *others = page_data("out.html")["lines"]
    assert_equal ["train.rb:#{LEAK_LINE}", 60, 15 * MIB],
                 leak.values_at("location", "referenced_blocks", "referenced_bytes")
    assert_operator others.sum { _1["peak_garbage_bytes"] }, :>, leak["peak_bytes"]
    assert_equal leak["location"], result.stderr[/train\.rb:\d+/]
  end
end
