# frozen_string_literal: true

module CumoPool
  module CLI
    # What replay and report share: one trace, from a file or standard input, and a limit.
    class TraceCommand < Command
      private

      def define_options(parser)
        @limit = nil
        parser.on("--limit SIZE", "The simulated card's size, such as 8GiB (default: no limit)") { @limit = _1 }
      end

      def only_path(paths)
        misuse("one trace file is needed, or - for standard input") unless paths.size == 1
        paths.first
      end

      def title(path)
        path == "-" ? "standard input" : Text.printable(path)
      end

      def replay(path)
        load_gem
        require_relative "../replay"
        limit = limit_bytes
        naming("read", path) do
          path == "-" ? replay_from($stdin.binmode, limit) : File.open(path, "rb") { |file| replay_from(file, limit) }
        end
      rescue ArgumentError => e
        raise Failure, "#{title(path)}: #{e.message}"
      end

      def replay_from(input, limit)
        progress = Progress.new(input.stat.size.nonzero?)
        Replay.read(input, limit:) { |bytes| progress.update(bytes) }
      ensure
        progress&.clear
      end

      def limit_bytes
        @limit && Native.parse_size(Text.printable(@limit))
      rescue ArgumentError => e
        raise Failure, "--limit: #{e.message}"
      end

      def verdict(replay, path)
        return SUCCESS if replay.fits?

        $stderr.write("cumo-pool: #{title(path)}: #{replay.misfit_message}\n")
        NEGATIVE
      end
    end

    # cumo-pool replay
    class ReplayTrace < TraceCommand
      USAGE = "replay FILE [--limit SIZE] [--json]"
      PURPOSE = "Replay a trace through the pool on a simulated card"

      def call(paths)
        path = only_path(paths)
        replay = replay(path)
        require "json"
        naming("write", "standard output") do
          puts @json ? JSON.pretty_generate(replay.to_h) : replay.to_s
          $stdout.flush
        end
        verdict(replay, path)
      end

      private

      def define_options(parser)
        super
        @json = false
        parser.on("--json", "Print the result as JSON") { @json = true }
      end
    end

    # cumo-pool report
    class ReportTrace < TraceCommand
      USAGE = "report FILE -o PAGE.html [--limit SIZE]"
      PURPOSE = "Draw a trace as one page that works offline"

      def call(paths)
        path = only_path(paths)
        misuse("-o is needed, to name the page") unless @output
        check_output(@output, path == "-" ? $stdin : path) unless @output == "-"
        replay = replay(path)
        require_relative "../report"
        $stderr.write(*replay.notices.map { "#{_1}\n" })
        deliver(Report.of_replay(replay, title(File.basename(path))))
        verdict(replay, path)
      end

      private

      def deliver(report)
        return naming("write", "standard output") { ($stdout.binmode << report.to_html).flush } if @output == "-"

        naming("write", @output) { report.write(@output) }
        $stderr.write("Wrote #{Text.printable(@output)}\n")
      end

      def define_options(parser)
        @output = nil
        parser.on("-o", "--output PAGE", "Where to write the page, or - for standard output") { @output = _1 }
        super
      end
    end
  end
end
