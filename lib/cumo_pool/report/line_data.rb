# frozen_string_literal: true

module CumoPool
  # A profile's lines as the page reads them, cut to a size that does not depend on the program's.
  class LineData
    MAX_LINES = 200
    MAX_STACKS = 5
    MAX_LIBRARY_LINES = 8
    # As many as the page has colours for. The others share one band of the chart.
    CHARTED_LINES = 5

    def initialize(profile)
      @lines = profile.lines
      @survival = profile.recording[:survival]
      @frames = Hash.new { |numbers, frame| numbers[frame] = numbers.size }
    end

    def to_h
      lines = @lines.first(MAX_LINES).map.with_index { |line, rank| describe(line, rank) }
      others = @lines.drop(CHARTED_LINES).map { @survival[_1.site] }.reject(&:empty?)
      { lines:, omitted_lines: @lines.size - lines.size, other_survival: others.transpose.map(&:sum),
        frames: @frames.keys.map { [_1.location, Text.printable(_1.label), _1.author] } }
    end

    private

    def describe(line, rank)
      line.to_h.except(:path).merge(
        location: line.location, label: Text.printable(line.label),
        survival: (@survival[line.site] if rank < CHARTED_LINES),
        library_lines: line.library_lines.first(MAX_LIBRARY_LINES).map { numbered(_1) },
        stacks: line.stacks.first(MAX_STACKS).map { numbered(_1) },
        omitted_stacks: line.stacks.drop(MAX_STACKS).size
      )
    end

    def numbered(stack) = stack.to_h.merge(frames: stack.frames.map { @frames[_1] })
  end
  private_constant :LineData
end
