# frozen_string_literal: true

require "digest"
require "fileutils"
require "open3"
require "rbconfig"

module TestSupport
  # Compiles the C under test/support on first use, into tmp/. Each method returns a folder.
  module Builds
    ROOT = File.expand_path("../..", __dir__)
    SOURCES = Dir[File.join(__dir__, "{fake_cuda/*,stand_in/*,*.c,builds.rb}")].freeze
    # Named by the sources, so that an edit never meets a stale library.
    FOLDER = File.join(ROOT, "tmp/support", Digest::SHA256.hexdigest(SOURCES.map { File.read(_1) }.join)[0, 12])

    # How a Cumo may be linked: by default, as on Ubuntu, with GLOB_DAT slots under full RELRO, and
    # with the CUDA runtime inside it, which leaves nothing to rebind. The last checks types as Ruby 4.1 does.
    LINKS = {
      default: [],
      symbolic: %w[-Wl,-Bsymbolic-functions -Wl,-z,relro],
      no_plt: %w[-fno-plt -Wl,-Bsymbolic-functions -Wl,-z,relro,-z,now],
      inline_checks: %w[-DINLINE_CHECKS],
      static: ["-Wl,-Bsymbolic-functions", File.join(__dir__, "stand_in/cudart.c")]
    }.freeze

    # The sources and flags of each Cumo that the stand-in can play.
    FLAVOURS = { tested: [], newest: ["-DNEWEST", *Dir[File.join(__dir__, "stand_in/{newest,streams}.c")]] }.freeze

    class << self
      def driver(cuda11: false)
        once(cuda11 ? "cuda11" : "cuda") do |folder|
          library(folder, "libcuda.so.1", "-Wextra", "-fvisibility=hidden", *("-DCUDA_11" if cuda11),
                  *Dir[File.join(__dir__, "fake_cuda/*.c")])
          FileUtils.ln_sf("libcuda.so.1", File.join(folder, "libcuda.so"))
        end
      end

      def hidden_driver
        once("hidden") { library(_1, "hide_driver.so", File.join(__dir__, "hide_driver.c"), "-ldl") }
      end

      def runtime
        once("cudart") do |folder|
          library(folder, "libcudart.so.13", "-Wl,--default-symver", File.join(__dir__, "stand_in/cudart.c"),
                  "-L#{driver}", "-lcuda")
        end
      end

      # The folder goes on the load path, for `require "cumo"`.
      def stand_in(link: :default, flavour: :tested)
        once("cumo-#{RUBY_VERSION}-#{flavour}-#{link}") do |folder|
          sources = %w[cumo array own_pool].map { File.join(__dir__, "stand_in/#{_1}.c") }
          cudart = link == :static ? [] : ["-L#{runtime}", "-l:libcudart.so.13", "-Wl,-rpath,#{runtime}"]
          library(folder, "cumo.so", *ruby_headers, *LINKS.fetch(link),
                  *FLAVOURS.fetch(flavour), *sources, *cudart, "-L#{driver}", "-lcuda")
          FileUtils.cp(Dir[File.join(__dir__, "stand_in/*.rb")], folder)
        end
      end

      def ruby_headers = RbConfig::CONFIG.values_at("rubyhdrdir", "rubyarchhdrdir").flat_map { ["-isystem", _1] }

      # Yields a folder to fill, unless a thread or process has already done so.
      def once(name)
        folder = File.join(FOLDER, name)
        FileUtils.mkdir_p(folder)
        File.open(File.join(folder, "built"), File::RDWR | File::CREAT) do |stamp|
          stamp.flock(File::LOCK_EX)
          next unless stamp.read.empty?

          yield folder
          stamp.write("yes")
        end
        folder
      end

      # Calls cc by that name, as a prebuilt Ruby may name a compiler that is absent.
      def library(folder, name, *arguments)
        output, status = Open3.capture2e("cc", "-shared", "-fPIC", "-O1", "-g", "-Wall", "-Werror", "-pthread",
                                         "-Wl,-soname,#{name}", "-o", File.join(folder, name), *arguments)
        raise "could not build #{name}:\n#{output}" unless status.success?
      end
    end
  end
end
