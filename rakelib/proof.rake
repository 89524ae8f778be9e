# frozen_string_literal: true

namespace :test do
  desc "Run a threaded stress on a card's plain device memory under compute-sanitizer (DURATION in seconds)"
  task sanitize: :compile do
    require_relative "../test/robustness/sanitizer"
    Robustness::Sanitizer.run(Float(ENV.fetch("DURATION", 10)))
  end
end
