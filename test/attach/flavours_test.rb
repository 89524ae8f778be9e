# frozen_string_literal: true

require_relative "attach_test"
require_relative "../pacing/pacing_test"
require_relative "../allocators/streams_test"
require_relative "../scopes/scope_test"

# The same tests again under the newest Cumo, whose small arrays may or may not be able to grow old.
module NewestCumo
  { "Ageing" => true, "Young" => false }.each do |name, ageing|
    [AttachTest, PacingTest, ScopeTest].each do |tests|
      const_set("#{name}#{tests}", Class.new(tests) { define_method(:default_cumo) { { flavour: :newest, ageing: } } })
    end
  end

  # These make no arrays, so all that Cumo changes is that their context is current before the gem loads.
  class Streams < StreamsTest
    def run_ruby(code, **options) = super(code, cumo: { flavour: :newest }, **options)
  end
end
