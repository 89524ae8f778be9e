# frozen_string_literal: true

require_relative "../test_helper"

# Pins what users depend on. After a deliberate change, run this with UPDATE_SURFACE=1 and read the diff.
class SurfaceTest < CumoPoolTest
  ROOT = TestSupport::Builds::ROOT
  PARAMETERS = { req: "%s", opt: "%s = ?", rest: "*", keyreq: "%s:", key: "%s: ?", keyrest: "**" }.freeze

  def test_ruby
    modules = [CumoPool, Cumo::CUDA].flat_map { public_modules(_1) }
    assert_pinned "ruby", [*modules.sort_by(&:name).flat_map { describe(_1) }, *statistics]
  end

  # The order of the table's members and the values of the constants are the binary interface.
  def test_c
    header = File.read(File.join(CumoPool.include_dir, "cumo_pool.h")).gsub(%r{/\*.*?\*/}m, "")
    lines = header.sub(/(cumo_pool_import\(void\)) \{.*?^\}/m, '\1;').gsub(/,\s*\n\s+(?=[a-z])/, ", ").lines
    assert_pinned "c", lines.map(&:rstrip).grep_v(/\A(#(?!define CUMO_POOL_\w+ )|extern|\}?\z)/)
  end

  def test_command_line
    commands = help.scan(/^  ([a-z]+)  /).flatten
    lines = commands.flat_map { help(_1).scan(/^Usage: .*|^ +(?:-\w, )?--[\w-]+(?: [A-Z]+)?/) }
    sources = Dir["#{ROOT}/{lib,exe,ext/*/src}/**/*.{rb,rs}"].map { File.read(_1, encoding: "UTF-8") }
    assert_pinned "command_line", lines + sources.join.scan(/"(CUMO_MEMORY_POOL\w*)"/).flatten.uniq.sort
  end

  private

  def assert_pinned(name, lines)
    path = File.join(__dir__, "surface/#{name}.txt")
    File.write(path, "#{lines.join("\n")}\n") if ENV["UPDATE_SURFACE"] == "1"
    assert_equal File.read(path), "#{lines.join("\n")}\n"
  end

  def help(*command) = run_command(RbConfig.ruby, "-I", LIB, "#{ROOT}/exe/cumo-pool", *command, "--help").stdout

  def public_modules(parent)
    children = parent.constants(false).map { parent.const_get(_1) }.grep(Module)
    [parent, *children.flat_map { public_modules(_1) }]
  end

  def describe(type)
    title = type.is_a?(Class) ? "class #{type} < #{type.superclass}" : "module #{type}"
    return [title, *type.members.map { "  ##{_1}" }] if type < Struct

    values = type.constants(false).reject { type.const_get(_1).is_a?(Module) }
    [title, *values.sort.map { "  #{_1}" }, *class_methods(type).map { "  .#{_1}" },
     *type.public_instance_methods(false).sort.map { "  ##{signature(_1, type.instance_method(_1))}" }]
  end

  def class_methods(type)
    return [] if type < Exception

    inherited = type.is_a?(Class) ? type.superclass.singleton_methods : []
    own = (type.singleton_methods - inherited - [:new]).sort.map { signature(_1, type.method(_1)) }
    return own unless type.respond_to?(:new)

    forwards = type.method(:new).parameters.assoc(:rest)
    [signature(:new, forwards ? type.instance_method(:initialize) : type.method(:new)), *own]
  end

  def signature(name, method)
    parameters = method.parameters.filter_map { |kind, label| PARAMETERS[kind]&.sub("%s", (label || "_").to_s) }
    parameters.empty? ? name.to_s : "#{name}(#{parameters.join(", ")})"
  end

  def statistics
    pool = CumoPool::Pool.new(kind: :host)
    { "CumoPool" => CumoPool, "Pool" => pool, "Stats" => CumoPool::Allocator.stats(pool, name: "all") }
      .map { |name, source| "#{name} stats: #{source.stats.keys.sort.join(" ")}" }
  end
end
