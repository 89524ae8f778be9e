# frozen_string_literal: true

namespace :test do
  desc "Fail every driver call of every scene in every way (`rake test` tries a sample)"
  task(faults: :compile) { sh({ "FAULT_STRIDE" => "1" }, RbConfig.ruby, "test/robustness/faults_test.rb") }

  desc "Run the pool's locking under many thread schedules"
  task(:model) { sh "cargo", "test", "-p", "cumo_pool_core", "--features", "model-check", "--test", "model_check" }

  desc "Run the extension under valgrind"
  task(valgrind: :compile) { ruby "test/robustness/valgrind.rb" }

  desc "Run a threaded stress on a card's plain device memory under compute-sanitizer (DURATION in seconds)"
  task sanitize: :compile do
    require_relative "../test/robustness/sanitizer"
    Robustness::Sanitizer.run(Float(ENV.fetch("DURATION", 10)))
  end
end

desc "Run random programs on the fake driver and check that host memory stays flat (OPERATIONS, SEED)"
task soak: :compile do
  require_relative "../test/support/child"
  env = Object.new.extend(TestSupport::Child).child_env(driver: :fake, cumo: { flavour: :newest })
  sh env, RbConfig.ruby, "-I", "lib", "test/robustness/soak.rb", ENV.fetch("OPERATIONS", "100000000"),
     ENV.fetch("SEED") { rand(65_536).to_s }
end
