# frozen_string_literal: true

require_relative "command_line"

# A training loop over an installed library, on the stand-in Cumo and on the real one.
module LeakHunt
  include CommandLine

  # The weights are larger than the leak, and the leak's owner is gone when the program ends.
  TRAINING = <<~RUBY
    require "tiny_grad"

    def train(model, steps)
      losses = []
      steps.times do
        batch = Cumo::SFloat.zeros(4096)
        loss = model.loss(batch) # the leak
        loss.backward
        losses << (ARGV[0] == "mended" ? loss.to_f : loss)
      end
      puts CumoPool.holders
    end

    MODEL = TinyGrad::Model.new(layers: 2, size: 4 << 20) # the weights
    train(MODEL, ARGV[0] == "endless" ? 100_000 : 100)
  RUBY
  LEAK, WEIGHTS = ["the leak", "the weights"].map { |mark| "train.rb:#{TRAINING.lines.index { _1[mark] } + 1}" }

  def install_tiny_grad
    FileUtils.mkdir_p([path("home/gems/tiny_grad-1.0.0/lib"), path("home/specifications")])
    FileUtils.cp(File.join(__dir__, "tiny_grad/tiny_grad.rb"), path("home/gems/tiny_grad-1.0.0/lib"))
    specification = Gem::Specification.new("tiny_grad", "1.0.0") { _1.files = ["lib/tiny_grad.rb"] }
    write("home/specifications/tiny_grad-1.0.0.gemspec", specification.to_ruby)
    # Bundler would hide a gem that is not in its Gemfile.
    options = ENV.fetch("RUBYOPT", "").split.grep_v(%r{bundler/setup}).join(" ")
    { GEM_PATH: [path("home"), *Gem.path].join(":"), RUBYOPT: options, BUNDLER_SETUP: nil, LC_ALL: "C.UTF-8" }
  end

  def train(*arguments, limit: "256MiB")
    write("train.rb", TRAINING)
    result = cumo_pool("run", "--report", "out.html", "--limit", limit, "train.rb", *arguments,
                       cumo: true, env: install_tiny_grad)
    [result.stdout, result.stderr].each { _1.force_encoding(Encoding::UTF_8) }
    result
  end

  def test_a_loop_that_keeps_each_loss_gets_its_own_line_first
    result = train
    assert_predicate result.status, :success?, result.stderr
    assert_match(%r{/s  #{LEAK}\n.*  tiny_grad-1\.0\.0/lib/tiny_grad\.rb:\d+ in \S*forward\n}, result.stderr)
    assert_equal LEAK, result.stderr[/train\.rb:\d+/]
    assert_match(/^losses keeps growing, by .* from #{LEAK}\b/, result.stderr)
    assert_leak_before_larger_weights page_data("out.html")
  end

  def assert_leak_before_larger_weights(page)
    growing, steady = page["lines"].partition { _1["growth_rate"].positive? }
    assert_equal [LEAK, WEIGHTS], [page["lines"].first["location"], steady.first["location"]]
    assert_operator growing.sum { _1["surviving_bytes"] }, :<, steady.first["referenced_bytes"]
    assert_in_epsilon 400 * 16 * KIB, growing.first["surviving_bytes"], 0.1
  end

  def test_holders_names_the_variable_that_keeps_each_loss
    weights, graphs, *rest = train.stdout.lines(chomp: true)
    assert_equal "MODEL → TinyGrad::Model → @weights → Array → 2 × SFloat[4194304], 32 MiB", weights
    assert_match(/\Alosses → Array → TinyGrad::Variable → … → 600 × SFloat\[4096\] \+ 100 × SFloat\[1?\], 9\.38 MiB\z/,
                 graphs)
    assert_empty rest.grep(/MiB|\Alosses /)
  end

  def test_the_mended_loop_is_not_called_a_leak
    assert_match(/^No line was seen to keep growing; #{WEIGHTS} holds the most, 32 MiB\.$/, train("mended").stderr)
  end

  def test_a_loop_that_runs_out_of_memory_gets_its_line_in_the_error_and_on_the_page
    result = train("endless", limit: "56MiB")
    assert_match(/: live data holds .*\nStill referenced, by line:\n.* from \S+#{LEAK}, and growing\n/, result.stderr)
    page = page_data("out.html")
    assert_match(/\Alosses keeps growing, .* from #{LEAK}\b/, page["verdict"])
    assert_match(/OutOfMemoryError: .*\nStill referenced, by line:\n/, page["alarm"])
  end
end
