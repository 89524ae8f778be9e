# frozen_string_literal: true

require "fileutils"
require "json"

# Runs exe/cumo-pool in a folder that lasts for one test.
module CommandLine
  EXE = File.expand_path("../../exe/cumo-pool", __dir__)
  HEADER = "Thread,Time,Action,Pointer,Size,Stream\n"

  def teardown
    FileUtils.remove_entry(@folder) if @folder
    super
  end

  def folder = @folder ||= File.realpath(Dir.mktmpdir("cumo_pool"))
  def path(name) = File.join(folder, name)
  def write(name, text) = path(name).tap { File.binwrite(_1, text) }
  def cumo_pool(*arguments, **options) = run_command(RbConfig.ruby, EXE, *arguments, chdir: folder, **options)

  # Rows are [action, pointer, size].
  def log(*rows)
    HEADER + rows.map { |action, pointer, size| "1,00:00:00.000000,#{action},0x#{pointer.to_s(16)},#{size},0x0\n" }.join
  end

  def replay_json(file, *options)
    result = cumo_pool("replay", file, "--json", *options)
    assert_predicate result.status, :success?, result.stderr
    JSON.parse(result.stdout)
  end

  def page_data(name)
    JSON.parse(File.read(path(name), encoding: "UTF-8")[%r{<script id="data"[^>]*>(.*?)</script>}m, 1])
  end
end
