# frozen_string_literal: true

require "pathname"

module TestSupport
  # Checks Rust sources against the layer tables in docs/architecture.md.
  class Layers
    ROOT = File.expand_path("../..", __dir__)

    def self.of_checkout
      sources = Dir.glob("ext/*/src/**/*.rs", base: ROOT).to_h { [_1, File.read("#{ROOT}/#{_1}", encoding: "UTF-8")] }
      new(sources, File.read("#{ROOT}/docs/architecture.md", encoding: "UTF-8"))
    end

    attr_reader :sources, :manual

    # `sources` maps paths such as ext/CRATE/src/LAYER/FILE.rs to their text.
    def initialize(sources, manual)
      @sources = sources
      @manual = manual
      @code = sources.transform_values { _1.gsub(%r{//.*}, "") }
      @order = manual.scan(/^\| Layer of `(\w+)` .*\n((?:\|.*\n)+)/).to_h
                     .transform_values { _1.scan(/^\| `(\w+)` /).flatten }
    end

    def faults = unlisted + @code.keys.flat_map { imports(_1) + unsafety(_1) + atomics(_1) } + shared_names

    private

    def unlisted
      found = @code.keys.map { _1.split("/").values_at(1, 3) }.uniq.reject { _1.last == "lib.rs" }
      listed = @order.flat_map { |crate, layers| [crate].product(layers) }
      ((found - listed) + (listed - found)).map { "the layer table is wrong about #{_1.join("/")}" }
    end

    def imports(path)
      _, crate, _, layer, *rest = path.split("/")
      code = @code[path]
      return code.match?(/^\s*pub.* use /) ? ["#{path} re-exports"] : [] if layer == "lib.rs"

      allowed = [*@order.fetch(crate).take_while { _1 != layer }, layer]
      named = code.scan(/\bcrate::(?:(\w+)|\{(.*?)\};)/m).flat_map { |one, many| one || many.scan(/\w+/) }
      depth = rest.size - (rest.last == "mod.rs" ? 1 : 0)
      named << "super" if code.sub(/^mod tests \{.*/m, "").include?("super::" * (depth + 1))
      (named.uniq - allowed).map { "#{path} imports #{_1} against the order" }
    end

    # A module forbids `unsafe` unless it, or a module inside it, has some.
    def unsafety(path)
      folder = path.sub(%r{(/mod|/lib)?\.rs\z}, "")
      return [] if @code.any? { |other, code| (other == path || other.start_with?("#{folder}/")) && code[/\bunsafe\b/] }

      Pathname(folder).ascend.any? { forbids?(_1) } ? [] : ["#{path} does not forbid unsafe"]
    end

    def forbids?(folder)
      parent = @code["#{folder.dirname}/mod.rs"] || @code["#{folder.dirname}/lib.rs"]
      parent&.match?(/#\[forbid\(unsafe_code\)\]\n(pub )?mod #{folder.basename};/)
    end

    def atomics(path)
      hidden = path.match?(%r{core/src/(pool|pacer|buffer|runtime)/}) && @code[path].match?(/sync::atomic::.*Atomic/)
      hidden ? ["#{path} has an atomic that the model check cannot see"] : []
    end

    # The model check's locks stand in for the real ones, name for name.
    def shared_names
      shipped = @code.reject { |path, _| path.end_with?("tests.rs", "sync/model.rs") }.values.join
      names = shipped.scan(/^(?:pub(?:\(\w+\))? )?(?:struct|enum|trait) (\w+)/).flatten
      names.tally.select { |_, count| count > 1 }.map { |name, _| "two types are named #{name}" }
    end
  end
end
