# frozen_string_literal: true

require_relative "../support/manual"

# The code of docs/guide.md, for the stand-in and for a real Cumo alike.
module GuideChecks
  SETTINGS = {
    script: "%s",
    method: "def main\n%s\nend; main",
    minitest: "Class.new(Minitest::Test) { def test_it\n%s\nend }.new(:test_it).run.failures.each { raise _1 }"
  }.freeze

  SETTINGS.each do |setting, frame|
    define_method("test_each_task_of_the_guide_in_a_#{setting}") do
      tasks = TestSupport::Manual.sections("guide.md")
      assert_equal 5, tasks.size
      tasks.each do |task|
        in_child(%(require "minitest"; require "cumo"; #{format(frame, task)}), cumo: true, features: ["cumo_pool"])
      end
    end
  end

  def test_the_code_of_the_page_on_scopes
    in_child(TestSupport::Manual.code("scopes.md"), cumo: true, features: [])
  end
end
