# frozen_string_literal: true

require_relative "text"

# Where memory goes, by line.
module CumoPool
  # What CumoPool.profile found. Bytes are as requested, before rounding.
  class Profile
    # One line of the user's program. +referenced_bytes+ and +garbage_bytes+ are as the block ended.
    Line = Struct.new(:path, :lineno, :label, :site, :allocations, :bytes, :peak_bytes, :peak_garbage_bytes,
                      :referenced_blocks, :referenced_bytes, :garbage_bytes, keyword_init: true) do
      # "path:lineno", relative to the current directory where it lies inside it.
      def location
        return "(outside Ruby code)" unless path

        "#{Text.printable(path).delete_prefix(Text.printable(File.join(File.realpath("."), "")))}:#{lineno}"
      rescue SystemCallError
        "#{Text.printable(path)}:#{lineno}"
      end
    end

    # A line that keeps less than this share of the peak is not ranked as a leak.
    NEGLIGIBLE_SHARE = 0.01
    HEADINGS = { referenced_bytes: "referenced", garbage_bytes: "garbage", peak_bytes: "at peak",
                 peak_garbage_bytes: "of it garbage", bytes: "allocated" }.freeze
    private_constant :NEGLIGIBLE_SHARE, :HEADINGS

    # The lines that allocated, likeliest leak first.
    attr_reader :lines
    # What the block returned.
    attr_reader :value
    # The data that a report draws. Its shape may change.
    attr_reader :recording

    def initialize(recording, value)
      @recording = recording.except(:lines)
      @value = value
      @lines = recording.fetch(:lines).map { Line.new(**_1) }.sort_by { rank(_1) }.freeze
    end

    def allocations = recording[:allocations]
    def seconds = recording[:seconds]
    def peak_bytes = recording[:peak_live_bytes]
    def bytes = lines.sum(&:bytes)
    def peak_garbage_bytes = lines.sum(&:peak_garbage_bytes)
    def referenced_bytes = lines.sum(&:referenced_bytes)
    def garbage_bytes = lines.sum(&:garbage_bytes)

    def to_h
      totals = [:allocations, :seconds, *HEADINGS.keys].to_h { [_1, public_send(_1)] }
      totals.merge(lines: lines.map { _1.to_h.except(:site) })
    end

    # A table of the first +top+ lines.
    def to_s(top = 10)
      return "Nothing was allocated from the pool.\n" if lines.empty?

      rows = lines.first(top).map { row(_1, _1.location) }
      total = row(self, lines.size > top ? "all #{lines.size} lines" : "total")
      "#{Text.table([[*HEADINGS.values, "count", "line"], *rows, total], right: (0..HEADINGS.size).to_a)}" \
        "Referenced memory was still in use at the end. Garbage only waited for the GC.\n"
    end

    def inspect
      "#<#{self.class} #{Text.count(allocations, "allocation")}, peak #{Text.bytes(peak_bytes)}, " \
        "#{Text.bytes(referenced_bytes)} referenced>"
    end

    private

    def rank(line)
      kept = line.referenced_bytes >= peak_bytes * NEGLIGIBLE_SHARE ? line.referenced_bytes : 0
      [-kept, line.peak_garbage_bytes - line.peak_bytes, -line.referenced_bytes, -line.bytes, line.site]
    end

    def row(source, name)
      [*HEADINGS.keys.map { Text.bytes(source.public_send(_1)) }, Text.count(source.allocations), name]
    end
  end

  # A profile that is still recording.
  class Profiler
    # A frame whose path holds one of these is the gem's, Cumo's or Ruby's, and its caller is charged.
    LIBRARY_MARKS = Ractor.make_shareable(
      ["#{__dir__}/", "#{__dir__}.rb", "<internal:",
       "/lib/cumo/", "/cumo/narray/", "/cumo/cuda/", "/cumo/linalg.rb", "/cumo.rb"]
    )

    def initialize
      @id = Native.profile_start(LIBRARY_MARKS)
    end

    # The collection is what tells garbage from memory that is still referenced.
    def finish(value = nil)
      Native.profile_close(@id)
      GC.start
      Profile.new(Native.profile_result(@id), value)
    ensure
      discard
    end

    def discard
      Native.profile_discard(@id)
    end
  end
  private_constant :Profiler

  # Records every allocation made while the block runs, on any thread, by the Ruby line that made it.
  # Runs one full collection at the end.
  def self.profile
    raise ArgumentError, "CumoPool.profile needs a block" unless block_given?

    profiler = Profiler.new
    profiler.finish(yield)
  ensure
    profiler&.discard
  end
end
