# frozen_string_literal: true

# Run by `rake test:install` on each Ruby, apart from the other tests, because it needs the gems in pkg/
# and compiles the extension.

require "minitest/autorun"
require_relative "../../rakelib/support/package"
require_relative "../support/child"

class InstallCheck < Minitest::Test
  include TestSupport::Child

  ROOT = Build::ROOT
  BUILD_SECONDS = 1800
  PROGRAM = <<~RUBY
    require "cumo_pool/auto"
    require "cumo"
    kept = [Cumo::DFloat.new(64).seq, CumoPool.allocate(512)]
    puts [CumoPool.attached?, CumoPool.backend, Cumo::CUDA::MemoryPool.used_bytes].join(" ")
    puts $LOADED_FEATURES.grep(%r{cumo_pool(/auto\\.rb|\\.so)\\z})
  RUBY

  # What is checked is the way of installing, so the build is not optimised, and keeps its crates for the next.
  QUICK_BUILD = { "CARGO_PROFILE_RELEASE_OPT_LEVEL" => "0", "CARGO_PROFILE_RELEASE_LTO" => "off",
                  "CARGO_TARGET_DIR" => nil, **Build::Package::SHARED_CRATES }.freeze

  def setup
    @folder = File.realpath(Dir.mktmpdir("cumo_pool_install"))
    @env = ENV.keys.grep(/\A(BUNDLE|RUBYOPT)/).to_h { [_1, nil] }
              .merge(QUICK_BUILD, "GEM_HOME" => "#{@folder}/gems", "BUNDLE_USER_HOME" => "#{@folder}/bundle")
  end

  def teardown = FileUtils.remove_entry(@folder)

  def test_the_prebuilt_gem_works_with_no_build_tools
    package = open_gem(Build::Package.prebuilt)
    assert_equal ["x86_64-linux", []], [package.spec.platform.to_s, package.spec.extensions]
    assert_equal Build::Package::RUBIES, package.contents.grep(/\.so\z/).map { _1[/\d\.\d/] }
    assert_empty package.contents.grep(/\.rs\z|Cargo/)
    refute package.spec.required_ruby_version.satisfied_by?(Gem::Version.new("#{Build::Package::RUBIES.last.succ}.0"))

    @env.update("PATH" => "#{@folder}/nothing", "LIBCLANG_PATH" => "#{@folder}/nothing", "CARGO" => nil)
    assert_equal "nil\n", ruby("-e", 'p %w[cargo cc clang make].find { !system(_1, "--version").nil? }')
    assert_installs_and_works package
  end

  def test_the_source_gem_works_and_leaves_no_build_folder
    package = open_gem(Build::Package.source)
    assert_includes package.contents, "Cargo.lock"
    assert_empty package.contents.grep(/\.so\z/)
    assert_installs_and_works package
    assert_no_build_folder
  end

  def test_a_gemfile_with_a_git_url_works
    commit = run_command("git", "rev-parse", "HEAD", chdir: ROOT).stdout.chomp
    File.write(File.join(@folder, "Gemfile"),
               %(gem "cumo_pool", git: "file://#{ROOT}", ref: "#{commit}", require: "cumo_pool/auto"\n))
    ruby("-e", 'load Gem.bin_path("bundler", "bundle")', "install")
    assert_works ruby("-rbundler/setup", "-e", PROGRAM, cumo: true)
    assert_equal %([false, nil]\n), ruby("-rbundler", "-e", "Bundler.require; p [CumoPool.attached?, defined?(Cumo)]")
    assert_no_build_folder
  end

  private

  def open_gem(specification)
    package = Gem::Package.new(Build::Package.path(specification))
    assert_empty %w[LICENSE include/cumo_pool.h] - package.contents
    assert_empty package.contents.grep(%r{\A(test|bench|bin|docs|rakelib|tmp|\.)|target/})
    package
  end

  def ruby(*words, **options)
    result = run_command(RbConfig.ruby, *words, env: @env, chdir: @folder, timeout: BUILD_SECONDS, **options)
    assert_predicate result.status, :success?, "#{result.stdout}#{result.stderr}"
    result.stdout
  end

  def assert_installs_and_works(package)
    # A gemrc, such as conda's, would send it to another folder than GEM_HOME.
    ruby("-rrubygems/gem_runner", "-e", "Gem::GemRunner.new.run(ARGV)",
         "install", "--norc", "--local", "--no-document", Build::Package.path(package.spec))
    assert_works ruby("-e", PROGRAM, cumo: true)
    assert_match(/^Results +right/, ruby(File.join(@folder, "gems/bin/cumo-pool"), "doctor", cumo: true))
  end

  def assert_works(output)
    state, *loaded = output.lines(chomp: true)
    assert_equal "true cuda 1024", state
    assert_equal [true, true], loaded.map { _1.start_with?(@folder) }, loaded.inspect
  end

  def assert_no_build_folder = assert_empty(Dir.glob("**/{target,libcumo_pool.so}", base: @folder))
end
