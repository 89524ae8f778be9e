# frozen_string_literal: true

require "optparse"
require_relative "version"
require_relative "cli/command"
require_relative "cli/doctor"
require_relative "cli/trace_commands"
require_relative "cli/run"

module CumoPool
  # The cumo-pool program. The extension loads only inside a command, so that help and the doctor
  # work where it cannot.
  module CLI
    COMMANDS = { "run" => Run, "doctor" => Doctor, "replay" => ReplayTrace, "report" => ReportTrace }.freeze

    class << self
      # Returns the exit status.
      def start(arguments)
        # File names need not be valid in the locale's encoding, and OptionParser fails on those that are not.
        name, *rest = arguments.map { |argument| argument.valid_encoding? ? argument : argument.b }
        dispatch(name, rest)
      rescue Failure, OptionParser::ParseError => e
        message = e.is_a?(Failure) ? e.message : "#{e.reason}: #{Text.printable(e.args.join(" "))}"
        $stderr.write("cumo-pool: #{message}\n")
        BAD_INPUT
      rescue Interrupt
        # Dying of the signal, and not exiting, is what stops a shell loop too.
        trap("INT", "SYSTEM_DEFAULT")
        Process.kill("INT", Process.pid)
        sleep
      end

      private

      def dispatch(name, arguments)
        case name
        when "-h", "--help", "help" then COMMANDS.key?(arguments[0]) ? dispatch(arguments[0], ["--help"]) : show(usage)
        when "-v", "--version" then show("cumo-pool #{VERSION}")
        when nil then raise Failure, "a command is needed\n\n#{usage}"
        else COMMANDS.fetch(name) { raise Failure, "unknown command #{name.inspect}\n\n#{usage}" }.new.start(arguments)
        end
      end

      def usage
        commands = Text.table(COMMANDS.map { |name, command| [name, command::PURPOSE] }, indent: "  ")
        "Usage: cumo-pool COMMAND [options]\n\n#{commands}\n`cumo-pool COMMAND --help` lists a command's options."
      end

      def show(text)
        puts text
        SUCCESS
      end
    end
  end
  private_constant :CLI
end
