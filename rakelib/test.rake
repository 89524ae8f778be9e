# frozen_string_literal: true

require "rake/testtask"

Rake::TestTask.new(test: :compile) do |task|
  task.description = "Run the Ruby tests, on a fake driver and on host memory"
  task.libs << "test"
  task.test_files = FileList["test/**/*_test.rb"].exclude("test/gpu/**/*")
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

  desc "Call the public API while checking it against sig/"
  task(signatures: :compile) { ruby "test/signature_check.rb" }

  desc "Install the built gem, and the last commit by its git URL, outside the checkout and run both"
  task(:install) { ruby "test/install_check.rb" }
end
