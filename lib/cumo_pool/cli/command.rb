# frozen_string_literal: true

require_relative "../text"

module CumoPool
  module CLI
    SUCCESS = 0
    # The command worked, and its answer is no: the trace does not fit, or the set-up is broken.
    NEGATIVE = 1
    BAD_INPUT = 2

    # A fault that the user can mend. It is shown without a backtrace.
    class Failure < StandardError; end

    # A subclass gives USAGE, PURPOSE and +call+, and may give +define_options+.
    class Command
      # Returns the exit status.
      def start(arguments)
        parser = OptionParser.new("Usage: cumo-pool #{self.class::USAGE}\n\n#{self.class::PURPOSE}.\n\n", 22, "  ")
        parser.version = VERSION
        define_options(parser)
        # Whatever follows the script of `run` is the script's.
        call(is_a?(Run) ? parser.order(arguments) : parser.permute(arguments))
      end

      private

      def define_options(_parser); end

      def misuse(problem)
        raise Failure, "#{problem}\nUsage: cumo-pool #{self.class::USAGE}"
      end

      def load_gem
        # Loading would start the trace and the report that these name, over the user's own.
        %w[CUMO_MEMORY_POOL_TRACE CUMO_MEMORY_POOL_REPORT].each { ENV.delete(_1) }
        require_relative "../../cumo_pool"
      rescue LoadError, StandardError => e
        raise Failure, Text.printable(e.message, lines: true)
      end

      # Finds out before the long part, and without touching a file that is there.
      def check_output(path, input)
        folder = File.dirname(path)
        problem = if path.empty? || File.directory?(path) then "it is not a file's name"
                  elsif File.identical?(path, input) then "it is the input"
                  elsif !File.directory?(folder) then "its folder does not exist"
                  elsif !File.writable?(File.exist?(path) ? path : folder) then "permission denied"
                  end
        raise Failure, "cannot write #{Text.printable(path)}: #{problem}" if problem
      end

      # Ruby's own message for a system error names C functions.
      def naming(verb, path)
        yield
      rescue SystemCallError => e
        raise Failure, "cannot #{verb} #{Text.printable(path)}: #{e.class.new.message}"
      end
    end
  end
end
