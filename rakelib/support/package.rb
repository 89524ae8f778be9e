# frozen_string_literal: true

require "rubygems/package"
require_relative "portability"
require_relative "tools"

module Build
  # The two gems of a release: one with the sources, and one with a library for each Ruby.
  module Package
    RUBIES = %w[3.1 3.2 3.3 3.4 4.0].freeze
    FULLY_TESTED = %w[3.1 3.4 4.0].freeze
    PLATFORM = "x86_64-linux"
    TRIPLE = "x86_64-unknown-linux-gnu"
    GLIBC = "2.28"
    CARGO_HOME = File.expand_path(ENV.fetch("CARGO_HOME", "~/.cargo"))

    # Every Ruby builds here, so only rb-sys and what uses it are compiled again for the next one.
    # Cargo before 1.91 ignores the variable, and is only slower.
    SHARED_CRATES = { "CARGO_BUILD_BUILD_DIR" => File.join(TARGET, "all-rubies") }.freeze

    class << self
      # Naming the target keeps the flags from the build scripts, which have to run on this machine.
      def compile(version)
        env = { **SHARED_CRATES, "CARGO_BUILD_TARGET" => TRIPLE, "CARGO_ENCODED_RUSTFLAGS" => flags.join("\x1f") }
        Extension.compile(version:, ruby: Tools.ruby(version), env:)
      end

      def write
        faults = libraries.flat_map { Portability.faults(_1, glibc: GLIBC, folders: [ROOT, TARGET, CARGO_HOME]) }
        abort "These libraries would not work on other machines:\n#{faults.join("\n")}" if faults.any?

        FileUtils.mkdir_p(File.join(ROOT, "pkg"))
        [source, prebuilt].each { Gem::Package.build(_1, false, false, path(_1)) }
      end

      def path(specification) = File.join(ROOT, "pkg", specification.file_name)
      def source = Gem::Specification.load(File.join(ROOT, "cumo_pool.gemspec")).dup

      def prebuilt
        source.tap do |spec|
          spec.platform = PLATFORM
          spec.extensions = []
          spec.files = spec.files.grep_v(%r{\A(ext/|Cargo\.)}) + libraries
          spec.requirements = ["Linux with glibc #{GLIBC} or later"]
          # A later Ruby then gets the source gem.
          spec.required_ruby_version = [">= #{RUBIES.first}", "< #{RUBIES.last.succ}.dev"]
        end
      end

      private

      def libraries = RUBIES.map { Extension.path(_1) }

      # The C compiler searches its own folders even with a sysroot, so the old libraries are named first.
      def flags
        sysroot = Tools.sysroot(GLIBC)
        ["-Clink-arg=--sysroot=#{sysroot}", "-Lnative=#{sysroot}/usr/lib64",
         "--remap-path-prefix=#{ROOT}=.", "--remap-path-prefix=#{TARGET}=target",
         "--remap-path-prefix=#{CARGO_HOME}=cargo"]
      end
    end
  end
end
