# frozen_string_literal: true

require_relative "attach_test"
require_relative "../pool/limit_test"
require_relative "../pacing/pacing_test"
require_relative "../allocators/streams_test"
require_relative "../scopes/scope_test"

# The same tests again under the newest Cumo.
module NewestCumo
  [AttachTest, LimitTest, PacingTest, ScopeTest].each do |tests|
    const_set(tests.name, Class.new(tests) { define_method(:default_cumo) { { flavour: :newest } } })
  end

  # These make no arrays, so all that Cumo changes is that their context is current before the gem loads.
  class Streams < StreamsTest
    def run_ruby(code, **options) = super(code, cumo: { flavour: :newest }, **options)
  end
end
