# frozen_string_literal: true

# Run by `rake test:install`, apart from the other tests, because each case compiles the extension.

require "minitest/autorun"
require "rubygems/package"
require_relative "support/child"

class InstallCheck < Minitest::Test
  include TestSupport::Child

  ROOT = TestSupport::Builds::ROOT
  BUILD_SECONDS = 1800
  PROGRAM = <<~RUBY
    require "cumo_pool"
    require "cumo"
    kept = [Cumo::DFloat.new(64).seq, CumoPool.allocate(512)]
    puts [CumoPool.attached?, CumoPool.backend, Cumo::CUDA::MemoryPool.used_bytes].join(" ")
    puts $LOADED_FEATURES.grep(/cumo_pool(\\.rb|\\.so)\\z/)
  RUBY

  def setup
    @folder = File.realpath(Dir.mktmpdir("cumo_pool_install"))
    # Sharing cargo's folder saves compiling the dependencies again, and nothing is loaded from it.
    @env = ENV.keys.grep(/\A(BUNDLE|RUBYOPT)/).to_h { [_1, nil] }
              .merge("GEM_HOME" => "#{@folder}/gems", "BUNDLE_USER_HOME" => "#{@folder}/bundle",
                     "CARGO_TARGET_DIR" => File.expand_path(ENV.fetch("CARGO_TARGET_DIR", "target"), ROOT))
  end

  def teardown = FileUtils.remove_entry(@folder)

  def test_the_built_gem_holds_only_what_it_needs_and_works
    package = File.join(@folder, "cumo_pool.gem")
    gem_command("build", "cumo_pool.gemspec", "--output", package, chdir: ROOT)
    files = Gem::Package.new(package).contents
    assert_empty %w[LICENSE Cargo.lock] - files
    assert_empty files.grep(%r{\A(test|bench|bin|docs|rakelib|tmp|\.)|target/|\.so\z})

    # A gemrc, such as conda's, would send it to another folder than GEM_HOME.
    gem_command("install", "--norc", "--local", "--no-document", package)
    assert_works ruby("-e", PROGRAM, cumo: true)
    Gem::Package.new(package).spec.executables.each do |name|
      refute_empty ruby(File.join(@folder, "gems/bin", name), "--help")
    end
  end

  def test_a_gemfile_with_a_git_url_works
    commit = run_command("git", "rev-parse", "HEAD", chdir: ROOT).stdout.chomp
    File.write(File.join(@folder, "Gemfile"), %(gem "cumo_pool", git: "file://#{ROOT}", ref: "#{commit}"\n))
    ruby("-e", 'load Gem.bin_path("bundler", "bundle")', "install")
    assert_works ruby("-rbundler/setup", "-e", PROGRAM, cumo: true)
  end

  private

  def gem_command(*words, **options)
    ruby("-rrubygems/gem_runner", "-e", "Gem::GemRunner.new.run(ARGV)", *words, **options)
  end

  def ruby(*words, chdir: @folder, **options)
    result = run_command(RbConfig.ruby, *words, env: @env, chdir:, timeout: BUILD_SECONDS, **options)
    assert_predicate result.status, :success?, "#{result.stdout}#{result.stderr}"
    result.stdout
  end

  def assert_works(output)
    state, *loaded = output.lines(chomp: true)
    assert_equal "true cuda 1024", state
    assert_equal [true, true], loaded.map { _1.start_with?(@folder) }, loaded.inspect
  end
end
