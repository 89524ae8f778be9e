# frozen_string_literal: true

require_relative "support/tools"

namespace :lint do
  desc "Check the Rust code with rustfmt and clippy"
  task :rust do
    # Crates outside the workspace, such as benchmarks, are checked too.
    manifests = ["Cargo.toml", *FileList["{bench,examples,fuzz,test}/**/Cargo.toml"].exclude(%r{/target/})]
    manifests.each do |manifest|
      sh "cargo", "fmt", "--all", "--check", "--manifest-path", manifest
      sh "cargo", "clippy", "--workspace", "--all-targets", "--manifest-path", manifest, "--", "-D", "warnings"
    end
    sh(*%w[cargo clippy -p cumo_pool_core --features model-check --test model_check -- -D warnings])
  end

  desc "Check the Rust imports against the layers in docs/architecture.md"
  task(:layers) { ruby "test/project/layers_test.rb" }

  desc "Check the Ruby code with RuboCop"
  task(:ruby) { sh "rubocop" }

  desc "Validate the signatures in sig/"
  task :rbs do
    ruby "-e", 'load Gem.bin_path("rbs", "rbs")', "--", "-I", "sig", "validate", "--silent"
  end

  desc "Check the hosted workflows with actionlint (needs micromamba)"
  task(:workflows) { sh Build::Tools.actionlint, *FileList[".github/workflows/*.yml"] }
end

desc "Run every linter"
task lint: %w[lint:layers lint:rust lint:ruby lint:rbs lint:workflows]
