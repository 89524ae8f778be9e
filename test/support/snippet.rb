# frozen_string_literal: true

# The main script of a child process; see child.rb. It runs the job in the file ARGV[0] and
# writes the outcome beside it.

require_relative "helpers"

module TestSupport
  # `self` in a snippet.
  class Snippet
    include Helpers

    attr_accessor :assertions

    def self.main(path)
      job = Marshal.load(File.binread(path)) # rubocop:disable Security/MarshalLoad
      snippet = new(job[:code])
      pid = Process.pid
      outcome = snippet.outcome(**job)
      outcome[:assertions] = snippet.assertions
      File.binwrite("#{path}.outcome", Marshal.dump(outcome)) if pid == Process.pid
    end

    def initialize(code)
      @assertions = 0
      return unless code.match?(/\b(assert|refute|flunk|skip)/)

      require "minitest"
      extend Minitest::Assertions
    end

    def outcome(code:, file:, line:, features:)
      features.each { require _1 }
      { value: portable(scope.eval(code, file, line)) }
    rescue SystemExit, SignalException
      raise
    rescue Exception => e # rubocop:disable Lint/RescueException
      { error: e.class.name, message: e.message, backtrace: e.backtrace }
    end

    private

    def portable(value)
      case value
      when nil, true, false, Numeric, String, Symbol then value
      when Array then value.map { portable(_1) }
      when Hash then value.to_h { |key, item| [portable(key), portable(item)] }
      else "#<#{value.class}>"
      end
    end
  end
end

# Defined at the top level, so that a snippet's constants and classes are too.
TestSupport::Snippet.define_method(:scope) { binding }
TestSupport::Snippet.main(ARGV.shift)
