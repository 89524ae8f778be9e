# frozen_string_literal: true

require "shellwords"
require_relative "toolkit"

module Bench
  # One way to run a Cumo program.
  Configuration = Struct.new(:name, :pooled, :env, :load_path, :requires) do
    def self.built_in
      young = (192 * MIB).to_s
      old = 4_000_000_000.to_s
      tuned = { "RUBY_GC_MALLOC_LIMIT" => young, "RUBY_GC_MALLOC_LIMIT_MAX" => young,
                "RUBY_GC_OLDMALLOC_LIMIT" => old, "RUBY_GC_OLDMALLOC_LIMIT_MAX" => old }
      [new("stock", false, {}, [], []), new("tuned", false, tuned, [], []), new("gem", true, {}, [], []),
       new("scope", true, {}, [], []), new("cupy", false, {}, [], [])]
    end

    # BENCH_VARIANTS: "name: WORDS; name: WORDS". A word is NAME=value, -rFILE, -IFOLDER or no-gem.
    def self.variants(text = Bench.option("BENCH_VARIANTS"))
      text.to_s.split(";").reject { |entry| entry.strip.empty? }.map do |entry|
        match = entry.match(/\A\s*([\w.+-]+)\s*:(.*)\z/m) or raise Error, "BENCH_VARIANTS: no name in #{entry.inspect}"
        new(match[1], true, {}, [], []).tap { |variant| variant.read(match[2].shellsplit) }
      end
    rescue ArgumentError => e
      raise Error, "BENCH_VARIANTS: #{e.message}"
    end

    def self.chosen(offered = built_in)
      all = offered + variants
      raise Error, "BENCH_VARIANTS: each configuration needs a name of its own" if all.uniq(&:name) != all

      Bench.choose("BENCH_CONFIGS", all)
    end

    def scoped? = name.end_with?("scope")

    def cupy? = name == "cupy"

    def runs?(program)
      return program.scoped_methods.any? if scoped?

      !cupy? || (File.file?(program.in_cupy) && !Toolkit.cupy.nil?)
    end

    # Why a process that attached this extension, or none, did not measure this configuration; else nil.
    def objection(extension)
      return extension && "not stock: the gem is loaded (by RUBYOPT?)" unless pooled
      return "the gem did not attach to Cumo" unless extension

      "#{extension} is not the build in #{gem_folder}" unless extension.start_with?("#{File.realpath(gem_folder)}/")
    end

    def read(words)
      while (word = words.shift)
        case word
        when "no-gem" then self.pooled = false
        when /\A\w+=/ then env.store(*word.split("=", 2))
        when /\A-[rI]/ then (word[1] == "r" ? requires : load_path) << existing(word[2..], words)
        else raise Error, "BENCH_VARIANTS: #{word.inspect} is not NAME=value, -rFILE, -IFOLDER or no-gem"
        end
      end
    end

    def ruby_flags
      folders = [*load_path, *(gem_folder if pooled)].uniq
      features = ["cumo/narray", *("cumo_pool" if pooled), *requires]
      folders.map { |folder| "-I#{folder}" } + features.map { |feature| "-r#{feature}" }
    end

    # The caller's own GC settings and pool switch would make "stock" something else.
    def full_env = ENV.keys.grep(/\ARUBY_GC_|\ACUMO_MEMORY_POOL\z/).to_h { |name| [name, nil] }.merge(env)

    private

    # Another build replaces ours on the load path, so that no file of ours can stand in for one that it lacks.
    def gem_folder = load_path.find { |folder| File.file?("#{folder}/cumo_pool.rb") } || File.join(ROOT, "lib")

    def existing(attached, words)
      path = File.expand_path(attached.empty? ? words.shift.to_s : attached)
      File.exist?(path) ? path : raise(Error, "BENCH_VARIANTS: #{path} does not exist")
    end
  end
end
