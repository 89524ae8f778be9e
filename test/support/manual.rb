# frozen_string_literal: true

require_relative "builds"

module TestSupport
  # The Ruby of a page in docs/, with each `# =>` and `# raises` turned into an assertion.
  module Manual
    def self.code(page) = assertions(read(page))
    def self.sections(page) = read(page).split(/^## /).drop(1).map { assertions(_1) }
    def self.read(page) = File.read(File.join(Builds::ROOT, "docs", page), encoding: "UTF-8")

    def self.assertions(text)
      code = text.scan(/^```ruby\n(.*?)^```/m).join
      code.gsub(/^(.+) # => (.+)$/, 'assert_equal((\2), (\1))').gsub(/^(.+) # raises (.+)$/, 'assert_raises(\2) { \1 }')
    end
  end
end
