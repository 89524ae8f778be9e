# frozen_string_literal: true

require_relative "../test_helper"
require_relative "command_line"

class StacksTest < CumoPoolTest
  include CommandLine

  # Returns a lambda from a file at +name+, which allocates on line 2 after recursing on line 1.
  def library(name)
    FileUtils.mkdir_p(File.dirname(path(name)))
    holder = Module.new
    load write(name, "MAKE = ->(depth) { depth.positive? ? MAKE.call(depth - 1) :\nCumoPool.allocate(8) }"), holder
    holder::MAKE
  end

  def charged(&) = CumoPool.profile(&).lines.map { [_1.path, _1.lineno] }

  def test_gems_and_vendored_code_are_passed_over_but_not_a_folder_that_is_only_called_gems
    FileUtils.mkdir_p(path("late/specifications"))
    %w[vendor/a.rb late/gems/a-1.0/a.rb cache/bundler/gems/a-12ab/a.rb].each do |name|
      make = library(name)
      assert_equal([[File.realpath(__FILE__), __LINE__]], charged { make.call(0) })
    end
    make = library("my/gems/a-1.0/a.rb")
    assert_equal([[path("my/gems/a-1.0/a.rb"), 2]], charged { make.call(0) })
  end

  def test_the_standard_library_is_passed_over
    require "delegate"
    assert_equal([[File.realpath(__FILE__), __LINE__]], charged { SimpleDelegator.new(CumoPool).allocate(8) })
  end

  def test_a_program_that_lies_under_a_vendor_folder_is_still_the_users
    make = library("vendor/app/a.rb")
    assert_equal [[path("vendor/app/a.rb"), 2]], Dir.chdir(path("vendor/app")) { charged { make.call(0) } }
  end

  def test_a_stack_with_no_frame_of_the_users_is_charged_to_the_library
    make = library("vendor/a.rb")
    line = CumoPool.profile { Thread.new(3, &make).join }.lines.first
    assert_equal [path("vendor/a.rb"), 2, []], [line.path, line.lineno, line.library_lines]
  end

  def test_a_line_has_the_librarys_lines_and_its_stacks_beneath_it
    make = library("vendor/a.rb")
    profile = CumoPool.profile { [0, 0, 1, 500, 501].each { make.call(_1) } }
    line, *others = profile.lines
    assert_equal [__LINE__ - 2, []], [line.lineno, others]
    assert_equal [[2, 5, 40]], line.library_lines.map { [_1.frames.first.lineno, _1.allocations, _1.bytes] }
    depths = line.stacks.to_h { |stack| [stack.frames.count { _1.path == path("vendor/a.rb") }, stack.allocations] }
    assert_equal [2, 1, 2], depths.sort.map(&:last), "very deep stacks are cut, and so merge"
    assert_equal "user", JSON.parse(profile.to_h.to_json).dig("lines", 0, "stacks", 0, "frames")
                             .find { _1["lineno"] == line.lineno }["author"]
  end
end
