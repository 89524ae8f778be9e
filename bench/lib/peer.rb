# frozen_string_literal: true

require_relative "build"
require_relative "configuration"

module Bench
  # One pool under test, and how to start the process that it runs in.
  Peer = Struct.new(:name, :library, :env) do
    def self.all
      variants = Configuration.variants.map { |variant| new(variant.name, :gem, variant.env) }
      torches = { "torch" => "False", "expandable" => "True" }.map do |name, expandable|
        new(name, :torch, { "PYTORCH_CUDA_ALLOC_CONF" => "expandable_segments:#{expandable}" })
      end
      [new("gem", :gem, {}), *variants, *torches, *%i[rmm async cumo].map { |library| new(library.to_s, library, {}) }]
    end

    def ours? = library == :gem

    # Cumo's pool has no other kind of memory than managed, and its C functions take no stream.
    def managed? = library == :cumo

    def ruby_flags = managed? ? ["-rcumo/narray"] : []

    # A variant may name the BENCH_BUILD of another release, to measure that release's pool.
    def other_build = env["BENCH_BUILD"]&.then { |folder| File.expand_path("libbench_pool.so", folder) }

    # Its own library, once that is built and all that it needs is there; else raises Bench::Error.
    def path
      (other_build || Build.public_send(library)).tap do |built|
        raise Error, "#{built} does not exist" unless File.file?(built)

        managed? ? check_cumo : check_links(built)
      end
    end

    # The caller's folders come first, so they can override whatever was discovered.
    def full_env
      folders = [Bench.option("LD_LIBRARY_PATH"), *Toolkit.library_folders(*homes)].compact
      { "LD_LIBRARY_PATH" => (folders.join(":") if folders.any?), "CUMO_MEMORY_POOL" => nil, **env }
    end

    private

    def homes
      case library
      when :torch then [Toolkit.torch, Toolkit.cuda]
      when :rmm then [Toolkit.rmm, Toolkit.rmm_logger, Toolkit.cuda]
      when :async then [Toolkit.cuda]
      else []
      end
    end

    def check_links(built)
      absent = Child.new("ldd", built, env: full_env).output.scan(/(\S+) => not found/).flatten.uniq
      raise Error, "#{absent.join(" and ")} not found (see LD_LIBRARY_PATH)" if absent.any?
    end

    # Looks without loading, which would start CUDA.
    def check_cumo
      search = 'exit $LOAD_PATH.resolve_feature_path("cumo/narray") || Gem.try_activate("cumo/narray") ? 0 : 1'
      raise Error, "Cumo is not installed" if Child.ruby("-e", search).failure
    end
  end
end
