# frozen_string_literal: true

# Writes a Makefile that calls cargo. It does without mkmf, which needs the very C compiler that
# built Ruby, and without RubyGems' Cargo builder, whose install path differs by version.

require "rbconfig"
require "shellwords"

def on_path?(program)
  folders = program.include?("/") ? ["."] : ENV.fetch("PATH", "").split(File::PATH_SEPARATOR)
  folders.any? { File.executable?(File.expand_path(program, _1)) }
end

def setting(name) = ENV.fetch(name, "").then { _1 unless _1.empty? }
def for_make(*words) = words.shelljoin.gsub("$", "$$")

cargo = ENV.fetch("CARGO", "cargo")
abort "cumo_pool runs on Linux only, and this is #{RUBY_PLATFORM}." unless RUBY_PLATFORM.include?("linux")
abort "cumo_pool needs Rust 1.88 or later (https://rustup.rs), and #{cargo} is not on PATH." unless on_path?(cargo)
unless File.exist?(File.join(RbConfig::CONFIG["rubyhdrdir"], "ruby.h"))
  abort "cumo_pool needs Ruby's C headers. On Debian or Ubuntu: apt-get install ruby-dev"
end

# A library built for one Ruby loads into another without complaint, so each has its own folders.
abi = RUBY_VERSION[/\A\d+\.\d+/]
kept_folder = setting("CARGO_TARGET_DIR")
target = File.expand_path("ruby-#{abi}", kept_folder || "target")
triple = setting("CARGO_BUILD_TARGET")

variables = ["RUBY=#{RbConfig.ruby}"]
# Ruby 3.4's headers want stdckdint.h, which libclang 14 lacks; no binding needs it.
variables << "BINDGEN_EXTRA_CLANG_ARGS=#{ENV.fetch("BINDGEN_EXTRA_CLANG_ARGS", "")} -DRBIMPL_STDCKDINT_H"
# A prebuilt Ruby may name a compiler that only its build machine had.
variables << "CC=cc" unless ENV.key?("CC") || on_path?(RbConfig::CONFIG["CC"].split.first)

# CUDARC_CUDA_VERSION would clash with the CUDA version that Cargo.toml chooses.
build = ["env", "-u", "CUDARC_CUDA_VERSION", *variables, cargo, "build", "--release", "--locked", "--lib",
         "--manifest-path", File.join(__dir__, "Cargo.toml"), "--target-dir", target, *(["--target", triple] if triple)]

# Installing removes cargo's 200 MB, which older RubyGems would leave, unless the caller named a folder for them.
File.write("Makefile", <<~MAKE)
  sitearchdir = #{RbConfig::CONFIG["sitearchdir"]}
  library = #{for_make(File.join(target, *triple, "release", "libcumo_pool.so"))}

  all:
  \t#{for_make(*build)}

  install: all
  \tinstall -D $(library) "$(DESTDIR)$(sitearchdir)/cumo_pool/#{abi}/cumo_pool.so"
  #{"\trm -rf target" unless kept_folder}

  clean:
  \trm -rf target

  .PHONY: all install clean
MAKE
