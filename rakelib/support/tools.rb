# frozen_string_literal: true

require_relative "extension"

module Build
  # Programs from conda-forge, each installed under target/tools on first use.
  module Tools
    class << self
      def ruby(version)
        version == THIS_RUBY ? RbConfig.ruby : File.join(install("ruby=#{version}"), "bin/ruby")
      end

      def actionlint = File.join(install("actionlint"), "bin/actionlint")

      # The libraries of that glibc, to link against.
      def sysroot(glibc) = File.join(install("sysroot_linux-64=#{glibc}"), "x86_64-conda-linux-gnu/sysroot")

      # The oldest Rust that the gem builds with, and its standard library for that target.
      def rust(triple)
        version = File.read(File.join(ROOT, "Cargo.toml"))[/^rust-version = "(.*)"/, 1]
        install("rust-std-#{triple}=#{version}", "rust=#{version}")
      end

      # Yields a folder to fill, unless that has been done. Tasks may run side by side, and an install that was
      # cut short must not count.
      def once(name)
        prefix = File.join(TARGET, "tools", name)
        FileUtils.mkdir_p(File.dirname(prefix))
        File.open("#{prefix}.installed", File::RDWR | File::CREAT) do |stamp|
          stamp.flock(File::LOCK_EX)
          next unless stamp.read.empty?

          FileUtils.rm_rf(prefix)
          yield prefix
          stamp.write("yes")
        end
        prefix
      end

      private

      def install(package, *others)
        once(package.tr("=", "-")) do |prefix|
          system("micromamba", "create", "--quiet", "--yes", "--prefix", prefix, "--override-channels",
                 "--channel", "conda-forge", package, *others, exception: true)
        rescue Errno::ENOENT
          abort "Installing #{package} needs micromamba, which is not on PATH."
        end
      end
    end
  end
end
