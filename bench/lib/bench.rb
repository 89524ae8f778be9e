# frozen_string_literal: true

# What all the benchmarks share: paths, options and a little arithmetic. See bench/README.md.
module Bench
  # A mistake in the options, or a measurement that cannot be trusted.
  class Error < StandardError; end

  ROOT = File.expand_path("../..", __dir__)
  SHARED = File.expand_path("../shared", ROOT)
  KIB = 1 << 10
  MIB = 1 << 20
  GIB = 1 << 30

  module_function

  def option(name) = ENV.fetch(name, nil).then { |value| value unless value.nil? || value.strip.empty? }

  def count_option(name, default)
    text = option(name) or return default
    count = Integer(text, 10, exception: false)
    count&.positive? ? count : raise(Error, "#{name} must be a positive integer, not #{text.inspect}")
  end

  def path_option(name, default) = File.expand_path(option(name) || File.join(ROOT, default))

  # The items that a comma-separated option names, or all of them. A name may be a glob or a group.
  def choose(name, items)
    patterns = option(name)&.split(",")&.map(&:strip) or return items
    patterns.flat_map do |pattern|
      chosen = items.select { |item| File.fnmatch?(pattern, item.name) || pattern == item.to_h[:group] }
      raise Error, "#{name}: #{pattern.inspect} is none of #{items.map(&:name).join(", ")}" if chosen.empty?

      chosen
    end.uniq
  end

  def prebuilt? = option("CUMO_POOL_PREBUILT") == "1"

  def median(values)
    sorted = values.sort
    (sorted[(sorted.size - 1) / 2] + sorted[sorted.size / 2]) / 2.0 unless sorted.empty?
  end

  def geometric_mean(values) = Math.exp(values.sum { |value| Math.log(value) } / values.size)

  def say(text = "")
    $stdout.puts(text)
    $stdout.flush
  end
end
