# frozen_string_literal: true

require "fileutils"
require "rbconfig"

module Build
  ROOT = File.expand_path("../..", __dir__)
  TARGET = File.expand_path(ENV.fetch("CARGO_TARGET_DIR", "target"), ROOT)
  THIS_RUBY = RUBY_VERSION[/\A\d+\.\d+/]

  # Keeps this Ruby's gems, and Bundler, from a child that may be another Ruby.
  WITHOUT_GEMS = ENV.keys.grep(/\A(BUNDLE|GEM_|RUBYOPT\z|RUBYLIB\z)/).to_h { [_1, nil] }.freeze

  # Compiles the extension into lib/.
  module Extension
    class << self
      def prebuilt? = ENV["CUMO_POOL_PREBUILT"] == "1"
      def path(version) = "lib/cumo_pool/#{version}/cumo_pool.so"

      # The same two steps as `gem install`, so that there is one way to build.
      def compile(version: THIS_RUBY, ruby: RbConfig.ruby, lib: File.join(ROOT, "lib"), env: {})
        folder = File.join(ROOT, "tmp/ext", version)
        env = { **WITHOUT_GEMS, "CARGO_TARGET_DIR" => TARGET, **env }
        FileUtils.mkdir_p(folder)
        system(env, ruby, File.join(ROOT, "ext/cumo_pool/extconf.rb"), chdir: folder, exception: true)
        system(env, "make", "--silent", "install", "sitearchdir=#{lib}", chdir: folder, exception: true)
      end
    end
  end
end
