# frozen_string_literal: true

require "rake/testtask"
require_relative "support/arm"
require_relative "support/package"

Rake::TestTask.new(test: :compile) do |task|
  task.description = "Run the Ruby tests, on a fake driver and on host memory"
  task.libs << "test"
  task.test_files = FileList["test/**/*_test.rb"].exclude("test/gpu/**/*")
  task.options = "--show-skips"
end

namespace :test do
  # test/gpu/gpu_helper.rb sets the memory limit, so that a file run alone has it too.
  Rake::TestTask.new(gpu: :compile) do |task|
    task.description = "Run the tests that need a card, within 8 GiB"
    task.libs << "test"
    task.test_files = FileList["test/gpu/**/*_test.rb"]
    task.warning = false
    task.options = "--verbose #{ENV.fetch("TESTOPTS", "")}"
  end

  desc "Run a built Cumo checkout's own tests with the gem (STOCK=1, EAGER=1, JOBS, ONLY=regexp, TIMEOUT in seconds)"
  task :cumo, [:checkout] => :compile do |_, arguments|
    require_relative "../test/support/cumo_suite"
    checkout = arguments[:checkout] or abort "Name a built Cumo checkout: rake 'test:cumo[../cumo]'"
    options = { jobs: Integer(ENV.fetch("JOBS", 4)), seconds: Integer(ENV.fetch("TIMEOUT", 480)),
                modes: [:gem, *%i[stock eager].select { ENV[_1.name.upcase] == "1" }], only: ENV.fetch("ONLY", nil) }
    abort unless TestSupport::CumoSuite.new(checkout, **options).run
  end

  desc "Cross-build for aarch64, and run the attach, scope and limit tests under qemu-user (takes TESTOPTS)"
  task :arm do
    Build::Arm.build
    options = ENV.fetch("TESTOPTS", "").split
    # The other flavours of Cumo repeat these tests, with nothing that depends on the processor.
    passed = [Build::Arm.test(FileList["test/attach/*_test.rb"].exclude(/flavours/), options, large_pages: true),
              Build::Arm.test(FileList["test/{scopes/*,pool/*limit}_test.rb"], options)]
    abort "The tests failed on Arm." unless passed.all?
  end

  desc "Call the public API while checking it against sig/"
  task(signatures: :compile) { ruby "test/project/signature_check.rb" }

  desc "Install and run the prebuilt gem on every Ruby, and the source gem and the last commit on three"
  task install: :package do
    Build::Package::RUBIES.each do |version|
      cases = Build::Package::FULLY_TESTED.include?(version) ? [] : %w[--name /prebuilt/]
      sh Build::WITHOUT_GEMS, Build::Tools.ruby(version), "test/project/install_check.rb", *cases
    end
  end
end
