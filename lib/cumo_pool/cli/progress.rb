# frozen_string_literal: true

module CumoPool
  module CLI
    # One line on a terminal that says how much of a file has been read.
    class Progress
      # Often enough to look alive. A replay that ends sooner shows nothing.
      INTERVAL_SECONDS = 0.2

      # +total+ is nil where the size is unknown, as for a pipe.
      def initialize(total, output = $stderr)
        @total = total
        @output = output
        @due = output.tty? ? now + INTERVAL_SECONDS : Float::INFINITY
        @shown = false
      end

      def update(bytes)
        return if now < @due

        @due = now + INTERVAL_SECONDS
        @shown = true
        share = " of #{Text.bytes(@total)} (#{100 * bytes / @total}%)" if @total
        @output.write("\rReplaying: #{Text.bytes(bytes)}#{share}\e[K")
      end

      def clear
        @output.write("\r\e[K") if @shown
      end

      private

      def now
        Process.clock_gettime(Process::CLOCK_MONOTONIC)
      end
    end
  end
end
