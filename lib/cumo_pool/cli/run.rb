# frozen_string_literal: true

require "rbconfig"

module CumoPool
  module CLI
    # cumo-pool run. It becomes the program, so $0, ARGV, signals and the exit status need no passing on.
    class Run < Command
      USAGE = "run [--report PAGE.html] [--limit SIZE] [-I DIR] [-r LIBRARY] SCRIPT [ARGS...]"
      PURPOSE = "Run a Ruby program with the gem attached, and print where its memory went"

      LIB = File.expand_path("../..", __dir__)

      def call(arguments)
        script = arguments.first or misuse("a script is needed")
        naming("read", script) { raise Errno::EISDIR if File.stat(script).directory? } unless script == "-"
        check_output(@report, script) if @report
        # Absolute, because the program may change directory. As bytes, which join in any locale.
        environment = { "CUMO_POOL_RUN_REPORT" => @report && File.absolute_path(@report.b, Dir.pwd.b) }
        environment.update("CUMO_MEMORY_POOL_LIMIT" => @limit, "CUMO_POOL_RUN_LIMIT" => "1") if @limit
        preload = File.join(__dir__, "preload.rb")
        exec(environment, RbConfig.ruby, "-I", LIB, "-r", preload, *@ruby_options, "--", *arguments)
      end

      private

      def define_options(parser)
        @ruby_options = []
        parser.on("--report PAGE", "Profile by line, and write a page that works offline") { @report = _1 }
        parser.on("--limit SIZE", "The most memory that the pool may hold, such as 8GiB or 50%") { @limit = _1 }
        parser.on("-I DIR", "Add a folder to the load path, as ruby does") { @ruby_options.push("-I", _1) }
        parser.on("-r LIBRARY", "Require a library first, as ruby does") { @ruby_options.push("-r", _1) }
      end
    end
  end
end
