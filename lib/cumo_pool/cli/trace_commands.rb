# frozen_string_literal: true

require_relative "../replay"

module CumoPool
  module CLI
    # What replay and report share: one trace, from a file or standard input, and a limit.
    class TraceCommand < Command
      # A terminal is told how much has been read each time that this much more has.
      PROGRESS_BYTES = 8 << 20

      def call(paths)
        misuse("one trace file is needed, or - for standard input") unless paths.size == 1
        @path = paths.first
        misfit = deliver.misfit_message or return SUCCESS
        $stderr.write("cumo-pool: #{title(@path)}: #{misfit}\n")
        NEGATIVE
      end

      private

      def define_options(parser)
        parser.on("--limit SIZE", "The simulated card's size, such as 8GiB (default: no limit)") { @limit = _1 }
      end

      def title(path) = path == "-" ? "standard input" : Text.printable(path)
      def print_out(text) = naming("write", "standard output") { ($stdout.binmode << text).flush }

      def replay
        load_gem
        limit = limit_bytes
        naming("read", @path) { read(@path == "-" ? $stdin.binmode : File.new(@path, "rb"), limit) }
      rescue ArgumentError => e
        raise Failure, "#{title(@path)}: #{e.message}"
      end

      def read(input, limit)
        shown = 0
        Replay.new(input, limit) do |bytes|
          next unless bytes > shown + PROGRESS_BYTES && $stderr.tty?

          $stderr.write("\rReplaying: #{Text.bytes(shown = bytes)}\e[K")
        end
      ensure
        $stderr.write("\r\e[K") if shown.positive?
      end

      def limit_bytes
        return unless @limit

        Native.parse_size(Text.printable(@limit)) or
          raise ArgumentError, "a simulated card has no size for #{@limit.inspect} to be a share of; write it like 8GiB"
      rescue ArgumentError => e
        raise Failure, "--limit: #{e.message}"
      end
    end

    # cumo-pool replay
    class ReplayTrace < TraceCommand
      USAGE = "replay FILE [--limit SIZE] [--json]"
      PURPOSE = "Replay a trace through the pool on a simulated card"

      private

      def define_options(parser)
        super
        parser.on("--json", "Print the result as JSON") { @json = true }
      end

      def deliver
        require "json"
        replay.tap { print_out(@json ? "#{JSON.pretty_generate(_1.to_h)}\n" : _1.to_s) }
      end
    end

    # cumo-pool report
    class ReportTrace < TraceCommand
      USAGE = "report FILE -o PAGE.html [--limit SIZE]"
      PURPOSE = "Draw a trace as one page that works offline"

      private

      def define_options(parser)
        parser.on("-o", "--output PAGE", "Where to write the page, or - for standard output") { @output = _1 }
        super
      end

      def deliver
        misuse("-o is needed, to name the page") unless @output
        check_output(@output, @path == "-" ? $stdin : @path) unless @output == "-"
        replay.tap do |result|
          $stderr.write(*result.notices.map { "#{_1}\n" })
          report = result.to_report(title(File.basename(@path)))
          next print_out(report.to_html) if @output == "-"

          naming("write", @output) { report.write(@output) }
          $stderr.write("Wrote #{Text.printable(@output)}\n")
        end
      end
    end
  end
end
