# frozen_string_literal: true

require "rbconfig"

module CumoPool
  module CLI
    # cumo-pool run. It becomes the program, so $0, ARGV, signals and the exit status need no passing on.
    class Run < Command
      USAGE = "run [--report PAGE.html] SCRIPT [ARGS...]"
      PURPOSE = "Run a Ruby program with the gem attached, and print where its memory went"

      LIB = File.expand_path("../..", __dir__)

      def call(arguments)
        script = arguments.first or misuse("a script is needed")
        naming("read", script) { raise Errno::EISDIR if File.stat(script).directory? } unless script == "-"
        check_output(@report, script) if @report
        # Absolute, because the program may change directory. As bytes, which join in any locale.
        environment = { "CUMO_POOL_RUN_REPORT" => @report && File.absolute_path(@report.b, Dir.pwd.b) }
        exec(environment, RbConfig.ruby, "-I", LIB, "-r", File.join(__dir__, "preload.rb"), "--", *arguments)
      end

      private

      def define_options(parser)
        @report = nil
        parser.on("--report PAGE", "Profile by line, and write a page that works offline") { @report = _1 }
      end

      # Whatever follows the script is the script's.
      def parse(parser, arguments)
        parser.order(arguments)
      end
    end
  end
end
