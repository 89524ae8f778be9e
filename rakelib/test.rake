# frozen_string_literal: true

require "rake/testtask"

Rake::TestTask.new(test: :compile) do |task|
  task.description = "Run the Ruby tests, on a fake driver and on host memory"
  task.libs << "test"
  task.test_files = FileList["test/**/*_test.rb"].exclude("test/gpu/**/*")
end
