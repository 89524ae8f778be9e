# frozen_string_literal: true

require "tmpdir"
require_relative "tools"

module Build
  # Cross-builds the gem for aarch64, in a copy of the tree that Debian's arm64 Ruby can test under qemu-user.
  module Arm
    TRIPLE = "aarch64-unknown-linux-gnu"
    COMPILER = "aarch64-linux-gnu-gcc"
    PROGRAMS = { "qemu-aarch64" => "qemu-user", COMPILER => "gcc-aarch64-linux-gnu libc6-dev-arm64-cross" }.freeze
    TREE = File.join(ROOT, "tmp/arm")
    COPIED = %w[docs exe include lib test].freeze
    # The first repeats a step for minutes under emulation. The others need each step to fit in a time slice.
    TOO_SLOW = %w[failing_allocations_leak_nothing an_array_that_trades_segments_lets_no_other_thread_run
                  the_end_of_a_stream_keep_the_gvl].freeze

    class << self
      def build
        check_programs
        copy_tree
        rust = Tools.rust(TRIPLE)
        Extension.compile(version: "arm", ruby:, lib: File.join(TREE, "lib"), env: {
                            "PATH" => on_path(rust, "bin"), "CARGO_TARGET_DIR" => File.join(TARGET, "arm"),
                            "CARGO_BUILD_TARGET" => TRIPLE, "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER" => COMPILER,
                            "CARGO_PROFILE_RELEASE_OPT_LEVEL" => "0", "CARGO_PROFILE_RELEASE_LTO" => "off"
                          })
      end

      # Runs test files of the copy, and says whether they passed.
      def test(files, options, large_pages: false)
        system(env.merge(large_pages ? page_setting : {}), ruby, *files.map { "-r./#{_1}" }, "-e", "", "--",
               "--exclude", "/#{TOO_SLOW.join("|")}/", *options, chdir: TREE)
      end

      private

      def ruby = File.join(root, "programs/ruby")
      def on_path(*folder) = "#{File.join(folder)}:#{ENV.fetch("PATH")}"
      def run(*command) = system(*command, exception: true)

      # The tests call `cc` and `ruby` by those names. RubyGems would take most of each child's start.
      # qemu's default processor is slower, and its vector loads fault on pages that are larger than the host's.
      def env
        minitest = Gem::Specification.find_by_name("minitest").full_require_paths.join(":")
        { **WITHOUT_GEMS, "PATH" => on_path(root, "programs"), "RUBYOPT" => "--disable-gems", "RUBYLIB" => minitest,
                          "MT_NO_PLUGINS" => "1", "QEMU_CPU" => "cortex-a76" }
      end

      # Arm's pages may be 16 or 64 KiB, and Ruby 3.1 cannot compact with the latter. From version 9, qemu can
      # play only the host's size.
      def page_setting = `qemu-aarch64 --version`[/\d+(?=\.)/].to_i < 9 ? { "QEMU_PAGESIZE" => "16384" } : {}

      def check_programs
        missing = PROGRAMS.reject { |program, _| system(program, "--version", out: File::NULL) }
        abort "Testing for Arm needs: apt-get install #{missing.values.join(" ")}" if missing.any?
      end

      def copy_tree
        FileUtils.mkdir_p(TREE)
        FileUtils.rm_rf(COPIED.map { File.join(TREE, _1) })
        FileUtils.cp_r(COPIED.map { File.join(ROOT, _1) }, TREE)
        FileUtils.rm(Dir[File.join(TREE, "lib/**/*.so")])
      end

      def root
        Tools.once("ruby-arm64") do |folder|
          Dir.mktmpdir { |state| download(state).each { run "dpkg-deb", "--extract", _1, folder } }
          add_programs(folder)
        end
      end

      # With a state of its own, apt leaves the machine's packages and architectures alone.
      def download(state)
        FileUtils.mkdir_p(%w[lists archives].map { File.join(state, _1, "partial") })
        FileUtils.touch(File.join(state, "status"))
        options = { "APT::Architecture" => "arm64", "APT::Architectures" => "arm64", "Dir::State" => state,
                    "Dir::State::status" => "#{state}/status", "Dir::Cache" => state, "APT::Sandbox::User" => "root" }
        apt = ["apt-get", "-qq", *options.flat_map { |name, value| ["-o", "#{name}=#{value}"] }]
        run(*apt, "update")
        run(*apt, "install", "--download-only", "--no-install-recommends", "ruby-dev", "libgcc-s1")
        Dir[File.join(state, "archives/*.deb")]
      end

      def add_programs(folder)
        ruby = File.realpath("usr/bin/ruby", folder)
        rbconfig = Dir[File.join(folder, "usr/lib/aarch64-linux-gnu/ruby/*/rbconfig.rb")].fetch(0)
        FileUtils.mv(ruby, File.join(folder, "usr/bin/ruby.arm64"))
        run "cc", "-static", "-DROOT=#{folder.dump}", "-DRBCONFIG_FOLDER=#{File.dirname(rbconfig).dump}",
            "-o", ruby, File.join(__dir__, "arm_ruby.c")
        FileUtils.mkdir(programs = File.join(folder, "programs"))
        FileUtils.ln_s(ruby, File.join(programs, "ruby"))
        File.write(File.join(programs, "cc"), "#!/bin/sh\nexec #{COMPILER} \"$@\"\n", perm: 0o755)
      end
    end
  end
end
