# frozen_string_literal: true

require "rake/clean"

CLEAN.include("tmp")
CLOBBER.include("target", "lib/cumo_pool/*/cumo_pool.so", "*.gem")

desc "Build the extension into lib/ (CUMO_POOL_PREBUILT=1 keeps the one that is there)"
task :compile do
  next if ENV["CUMO_POOL_PREBUILT"] == "1"

  # The same two steps as `gem install`, so that there is one way to build.
  folder = "tmp/ext/#{RUBY_VERSION}"
  env = { "CARGO_TARGET_DIR" => File.expand_path(ENV.fetch("CARGO_TARGET_DIR", "target")) }
  verbose(false) do
    mkdir_p folder
    sh env, RbConfig.ruby, File.expand_path("ext/cumo_pool/extconf.rb"), chdir: folder
    sh "make", "--silent", "-C", folder, "install", "sitearchdir=#{File.expand_path("lib")}"
  end
end
