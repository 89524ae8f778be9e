# frozen_string_literal: true

require "open3"

module Build
  # Finds what ties a compiled library to the machine that built it.
  module Portability
    ON_EVERY_LINUX = /\A(lib(c|m|dl|rt|util|pthread|gcc_s)|ld-linux-x86-64)\.so\./
    FROM_RUBY = /\A(rb|ruby|st|onig|Onig)/

    class << self
      def faults(library, glibc:, folders:)
        elf, status = Open3.capture2e({ "LC_ALL" => "C" }, "readelf", "--wide", "--dynamic", "--dyn-syms",
                                      "--version-info", library)
        return ["#{library} cannot be read: #{elf}"] unless status.success?

        bytes = File.binread(library)
        named = folders.select { bytes.include?("#{_1}/".b) }.map { "names the folder #{_1}" }
        (links(elf) + symbols(elf, Gem::Version.new(glibc)) + named).map { "#{library} #{_1}" }
      end

      private

      def links(elf)
        elf.scan(/\(NEEDED\).*\[(.*)\]/).flatten.grep_v(ON_EVERY_LINUX).map { "links to #{_1}" } +
          elf.scan(/\(R(?:UN)?PATH\).*\[(.*)\]/).flatten.map { "searches #{_1}" }
      end

      # The linker leaves a function that the old glibc lacks without a version, and does not complain.
      def symbols(elf, glibc)
        versions = elf.scan(/Name: GLIBC_([\d.]+)/).flatten.uniq.select { Gem::Version.new(_1) > glibc }
        unknown = elf.scan(/ GLOBAL +\w+ +UND (\w+)$/).flatten.grep_v(FROM_RUBY)
        versions.map { "needs glibc #{_1}" } + unknown.map { "needs #{_1}, which no library gave" }
      end
    end
  end
end
