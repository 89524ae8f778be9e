# frozen_string_literal: true

require "minitest/autorun"
require "tmpdir"
require_relative "../../rakelib/support/extension"
require_relative "../../rakelib/support/portability"
require_relative "../support/builds"

# The build's own logic, without compiling any Rust. test/project/install_check.rb does the real thing.
class BuildTest < Minitest::Test
  # Puts a file where cargo would, with the arguments in it.
  CARGO = <<~'RUBY'
    require "fileutils"
    after = ARGV.each_cons(2).to_h
    FileUtils.mkdir_p(folder = File.join(after["--target-dir"], *after["--target"], "release"))
    File.write("#{folder}/libcumo_pool.so", ARGV.join(" "))
  RUBY

  def setup = @folder = Dir.mktmpdir("cumo_pool")
  def teardown = FileUtils.remove_entry(@folder)

  def test_the_build_is_locked_and_leaves_nothing
    assert_match(/ --locked /, install)
    assert_equal %w[Makefile cargo site], Dir.children(@folder).sort
  end

  def test_it_finds_the_library_of_a_named_target
    assert_match(/--target aarch64-unknown-linux-gnu/, install("CARGO_BUILD_TARGET" => "aarch64-unknown-linux-gnu"))
  end

  def test_a_folder_that_the_caller_named_is_kept
    install("CARGO_TARGET_DIR" => "target")
    refute_empty Dir.glob("target/**/*.so", base: @folder)
  end

  def test_a_plain_library_is_portable
    assert_empty faults("void rb_gc(void); void f(void) { rb_gc(); }")
  end

  def test_each_tie_to_this_machine_is_found
    assert_match(%r{searches /opt/ruby}, faults("int x;", "-Wl,-rpath,/opt/ruby"))
    assert_match(/links to libcuda/, faults("int x;", "-Wl,--no-as-needed", "#{TestSupport::Builds.driver}/libcuda.so"))
    assert_match(/needs glibc 2\.25/, faults("#include <unistd.h>\nint f(char *p) { return getentropy(p, 1); }"))
    assert_match(/needs newer,/, faults("void newer(void); void f(void) { newer(); }"))
    assert_match(/names the folder/, faults(%(char path[] = "/build/src/lib.rs";)))
  end

  private

  def install(settings = {})
    File.write(cargo = File.join(@folder, "cargo"), "#!#{RbConfig.ruby}\n#{CARGO}", perm: 0o755)
    env = { "CARGO" => cargo, "CARGO_TARGET_DIR" => nil, "CARGO_BUILD_TARGET" => nil, **settings }
    system(env, RbConfig.ruby, File.join(Build::ROOT, "ext/cumo_pool/extconf.rb"), chdir: @folder, exception: true)
    system(env, "make", "--silent", "install", "sitearchdir=site", chdir: @folder, exception: true)
    File.read(File.join(@folder, "site/cumo_pool", Build::THIS_RUBY, "cumo_pool.so"))
  end

  def faults(code, *flags)
    File.write(source = File.join(@folder, "library.c"), code)
    TestSupport::Builds.library(@folder, "library.so", source, *flags)
    Build::Portability.faults(File.join(@folder, "library.so"), glibc: "2.17", folders: ["/build"]).join("\n")
  end
end
