# frozen_string_literal: true

require_relative "lib/cumo_pool/version"

Gem::Specification.new do |spec|
  spec.name = "cumo_pool"
  spec.version = CumoPool::VERSION
  spec.authors = ["the cumo_pool authors"]
  spec.license = "MIT"
  spec.summary = "A GPU memory pool for Cumo, written in Rust"
  spec.description = "Replaces the memory pool of an already compiled Cumo with one require. " \
                     "It paces Ruby's GC, keeps programs inside the card and reports where memory went."
  spec.required_ruby_version = ">= 3.1"
  spec.requirements = ["Linux", "Rust 1.88 or later", "libclang", "make"]
  spec.metadata["rubygems_mfa_required"] = "true"

  patterns = %w[
    CHANGELOG.md LICENSE README.md Cargo.{toml,lock} exe/* include/**/*.h lib/**/* sig/**/*.rbs
    ext/*/{Cargo.toml,build.rs,extconf.rb} ext/*/{src,include}/**/*
  ]
  spec.files = Dir.glob(patterns, base: __dir__).grep_v(/\.so\z/).select { File.file?(File.join(__dir__, _1)) }
  spec.bindir = "exe"
  spec.executables = spec.files.grep(%r{\Aexe/}) { File.basename(_1) }
  spec.extensions = ["ext/cumo_pool/extconf.rb"]
end
