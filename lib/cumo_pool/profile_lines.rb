# frozen_string_literal: true

module CumoPool
  class Profile
    # One line of the user's program. +referenced_bytes+ and +garbage_bytes+ are as the block ended.
    # +surviving_bytes+ is the most that it was known to need, and +growth_rate+ is in bytes a second.
    Line = Struct.new(:path, :lineno, :label, :site, :allocations, :bytes, :peak_bytes, :peak_garbage_bytes,
                      :referenced_blocks, :referenced_bytes, :garbage_bytes, :surviving_bytes, :growth_rate, :stacks,
                      keyword_init: true) do
      # "path:lineno", relative to the current directory where it lies inside it.
      def location = path ? "#{Text.relative(path)}:#{lineno}" : "(outside Ruby code)"

      def growing? = growth_rate.positive?

      # The lines of libraries that allocated for this one, each as a Stack of that one frame.
      def library_lines
        groups = stacks.group_by(&:library_frame).except(nil)
        figures = Stack.members - [:frames]
        sums = groups.map { |frame, group| Stack.new(frames: [frame], **figures.to_h { [_1, group.sum(&_1)] }) }
        sums.sort_by { [-_1.surviving_bytes, -_1.bytes] }
      end
    end

    # +author+ is :user, :library, or :own for this gem, Cumo and Ruby's core.
    Frame = Struct.new(:path, :lineno, :label, :author) do
      # As a Line's, but a file in a gem starts at the gem's name.
      def location = "#{Text.relative(path).sub(%r{.*/gems/}) { author == :user ? _1 : "" }}:#{lineno}"

      def to_s = "#{location} in #{Text.printable(label)}"
    end

    # One way in which a line was reached. Its +frames+ come innermost first.
    Stack = Struct.new(:frames, :allocations, :bytes, :referenced_bytes, :surviving_bytes, keyword_init: true) do
      # The innermost frame of a library that the user's code called, if there is one.
      def library_frame
        user = frames.index { _1.author == :user }
        frames.first(user).find { _1.author == :library } if user
      end

      def to_h = super.merge(frames: frames.map(&:to_h))
    end
  end
end
