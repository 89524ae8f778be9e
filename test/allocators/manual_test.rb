# frozen_string_literal: true

require_relative "../test_helper"
require_relative "../c_api/extension"

# Runs each page's examples as one program. `# => value` and `# raises Error` are assertions.
class AllocatorManualTest < CumoPoolTest
  %w[pools streams allocators].each do |page|
    define_method("test_the_examples_in_#{page}") { in_child(program(page), cumo: true, features: []) }
  end

  def test_the_examples_in_c_api
    extension = TestSupport::Extension.build("scratch", examples("c-api", "c"))
    in_child("$LOAD_PATH << #{File.dirname(extension).dump}\n#{program("c-api")}", features: [])
  end

  private

  def examples(page, language)
    File.read(File.join(TestSupport::Builds::ROOT, "docs/#{page}.md")).scan(/^```#{language}\n(.*?)^```/m).join
  end

  def program(page)
    code = examples(page, "ruby").gsub(/^(.+) # => (.+)$/, 'assert_equal((\2), (\1))')
    assert_includes code, "assert_equal"
    code.gsub(/^(.+) # raises (.+)$/, 'assert_raises(\2) { \1 }')
  end
end
