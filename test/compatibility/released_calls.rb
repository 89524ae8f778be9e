# frozen_string_literal: true

require "tmpdir"

# Calls every method that a release's ruby.txt lists, with all its arguments and with only the required ones.
class ReleasedCalls
  # The argument for a parameter of this name, or of this "method name" where that differs.
  VALUES = {
    "bytes" => 1024, "width_bytes" => 100, "rows" => 4, "zero" => true, "device" => 0, "kind" => :managed,
    "initial_size" => 1024, "limit" => "256MiB", "size" => 2, "index" => 1, "top" => 3, "name" => "all",
    "min" => 0, "max" => 1024, "step" => 512, "keep" => 2, "max_bytes" => 1 << 20, "threshold" => 1024,
    "tree threshold" => 0.5, "offset" => 1, "source_offset" => 1, "length" => 2, "string" => "data",
    "resize _" => 2048, "value" => :value, "set_limit size" => "256MiB", "object" => [], "title" => "a title",
    "new path" => ["$cache"], "contents" => { "SFloat[4]" => 1 }
  }.freeze

  INSTANCES = {
    "Allocator" => -> { CumoPool::Allocator.direct(:managed) },
    "Allocator::Stats" => -> { CumoPool::Allocator.stats(instance("Pool"), name: "all") },
    "Buffer" => -> { CumoPool.allocate(1024) },
    "Holder" => -> { CumoPool::Holder.new(path: ["$cache"], contents: { "SFloat[4]" => 1 }, bytes: 512) },
    "Measurement" => -> { CumoPool.measure { instance("Buffer") } },
    "Pool" => -> { CumoPool::Pool.new(kind: :managed) },
    "Profile" => -> { CumoPool.profile { instance("Buffer") } },
    "Profile::Frame" => -> { instance("Profile::Stack").frames.first },
    "Profile::Line" => -> { instance("Profile").lines.first },
    "Profile::Stack" => -> { instance("Profile::Line").stacks.first },
    "Stats" => -> { instance("Allocator::Stats") },
    "Stream" => -> { CumoPool::Stream.new },
    "StreamPool" => -> { CumoPool::StreamPool.new(2) }
  }.freeze

  # The block of #bucketizer must give an allocator. The others may give anything.
  def self.block = proc { CumoPool::Allocator.direct(:managed) }

  def initialize(text)
    @text = text
    @folder = Dir.mktmpdir("cumo_pool")
  end

  # Returns how many entries it tried.
  def run
    type = nil
    @text.each_line(chomp: true) do |line|
      case line
      when /\A(?:module|class) (\S+)(?: < (\S+))?/ then type = find_type(*Regexp.last_match.captures)
      when /\A  ([.#])([^(]+)(?:\((.*)\))?/ then call(type, *Regexp.last_match.captures)
      when /\A  (\w+)/ then type.const_get(Regexp.last_match(1))
      else check_counters(*line.split(" stats: "))
      end
    rescue StandardError => e
      raise "#{type} #{line.strip}: #{e.message} (#{e.class})"
    end
    @text.lines.size
  ensure
    FileUtils.remove_entry(@folder)
  end

  private

  # Unlike const_get, eval refuses a private constant.
  def find_type(name, parent)
    type = eval(name) # rubocop:disable Security/Eval
    raise "it is no longer a #{parent}" unless parent.nil? || type < Object.const_get(parent)

    type
  end

  def call(type, mark, name, list)
    parameters = list.to_s.split(", ")
    [parameters, parameters.grep_v(/\?/)].uniq.each do |chosen|
      keywords, positional = chosen.partition { _1.include?(":") }
      receiver = mark == "." ? type : instance(type.name.delete_prefix("CumoPool::"))
      receiver.public_send(name, *positional.map { argument(name, _1) },
                           **keywords.to_h { [_1[/\w+/].to_sym, argument(name, _1)] }, &self.class.block)
    end
  end

  def argument(method, parameter)
    name = parameter[/\w+/]
    VALUES.fetch("#{method} #{name}") { VALUES.fetch(name) { object(name) } }
  end

  def object(name)
    case name
    when "stream", "_" then instance("Stream")
    when "source", "buffer" then instance("Buffer")
    when "allocator", "upstream", "primary", "secondary", "small", "large" then instance("Pool")
    when "handler" then CumoPool.on_out_of_memory { nil }
    when "path" then File.join(@folder, "trace.csv")
    when "recording" then instance("Profile").recording.merge(lines: [])
    else raise "no value for the parameter #{name}"
    end
  end

  def instance(name) = INSTANCES.key?(name) ? instance_exec(&INSTANCES[name]) : Object.const_get(name)
  def check_counters(source, names) = instance(source).stats.fetch_values(*names.split.map(&:to_sym))
end
