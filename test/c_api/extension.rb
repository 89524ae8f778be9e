# frozen_string_literal: true

require "digest"
require_relative "../support/builds"

module TestSupport
  # Builds a C file against cumo_pool.h, once.
  module Extension
    # Returns the path to require.
    def self.build(name, source)
      header = File.read(File.join(CumoPool.include_dir, "cumo_pool.h"))
      built = Builds.once("#{name}-#{RUBY_VERSION}-#{Digest::SHA256.hexdigest(source + header)[0, 12]}") do |folder|
        File.write(path = File.join(folder, "#{name}.c"), source)
        Builds.library(folder, "#{name}.so", *Builds.ruby_headers, "-I", CumoPool.include_dir, path)
      end
      File.join(built, "#{name}.so")
    end

    def self.probe = build("probe", File.read(File.join(__dir__, "probe.c")))
  end
end
