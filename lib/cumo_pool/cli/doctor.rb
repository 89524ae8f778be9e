# frozen_string_literal: true

require_relative "cumo_trial"

module CumoPool
  module CLI
    # cumo-pool doctor. Each finding is printed at once, so a crash in the driver or in Cumo shows how far it got.
    class Doctor < Command
      USAGE = "doctor"
      PURPOSE = "Check Ruby, the driver, the cards and Cumo, and show the settings in force"

      TESTED_CUMO = %w[0.5.9 0.14.1].freeze
      FILE_SETTINGS = %w[CUMO_MEMORY_POOL_TRACE CUMO_MEMORY_POOL_REPORT CUMO_MEMORY_POOL_REPORT_SIGNAL].freeze

      def call(arguments)
        misuse("doctor takes no arguments") unless arguments.empty?
        @problems = 0
        # Loading the gem removes the variables that would make it write a file.
        @env = Hash.new("").update(ENV.to_h)
        show "Ruby", "#{RUBY_VERSION} (#{RUBY_PLATFORM})"
        show "cumo_pool", VERSION
        if check("Loading") { load_gem } && check("Driver") { driver }
          check("Cumo") { cumo }
          check("Scope") { show "Scope", scope }
          check("Settings") { settings }
        end
        puts "", @problems.zero? ? "No problems found." : "Found #{Text.count(@problems, "problem")}."
        @problems.zero? ? SUCCESS : NEGATIVE
      end

      private

      def show(name, text)
        puts "#{name.ljust(10)} #{Text.printable(text)}"
        $stdout.flush
      end

      def problem(name, text)
        @problems += 1
        show name, "PROBLEM: #{text}"
      end

      def check(name)
        yield
        true
      rescue StandardError, ScriptError => e
        problem name, e.message
        false
      end

      def driver
        found = Native.driver
        show "Driver", "CUDA #{found[:version] / 1000}.#{found[:version] % 1000 / 10}"
        found[:cards].each_with_index { |card, index| card("Card #{index}", **card) }
      rescue NoDeviceError => e
        raise if ENV.fetch("CUMO_MEMORY_POOL_BACKEND", "").strip.casecmp?("cuda")

        show "Driver", "#{e.message}; the pool runs on host memory"
      end

      def card(label, name:, total_bytes:, managed:, prefetch:)
        text = "#{name}, #{Text.bytes(total_bytes)}"
        return problem(label, "#{text}, has no managed memory, which Cumo needs") unless managed

        show label, text
        return if prefetch

        show "", "It has no concurrent managed access, as under WSL2. Oversubscription does not work here:"
        show "", "keep the limit below the card's size. Wait for the whole device before the host touches"
        show "", "managed memory. Nothing is prefetched."
      end

      def cumo
        require "cumo"
        show "Cumo", "#{Cumo::VERSION}, #{tested(Cumo::VERSION)}"
        return unless check("Attached") { attachment }

        check("Reuse") { show "Reuse", "yes: #{CumoTrial.reuse}" } if Native.enabled?
        check("Results") { show "Results", "right: #{CumoTrial.results}" }
      rescue LoadError => e
        raise unless e.path == "cumo"

        show "Cumo", "not installed"
        show "Attached", "no, as there is no Cumo; buffers work without it"
      end

      def tested(version)
        return "which has been tested with this gem on a card" if TESTED_CUMO.include?(version)

        "which has not been tested with this gem on a card; #{TESTED_CUMO.join(" and ")} have"
      end

      def attachment
        raise Failure, "no, because #{Attachment.failure || "Cumo's library is not loaded"}" unless CumoPool.attached?

        show "Attached", Native.enabled? ? "yes: #{CumoTrial.allocation}" : "yes, with the pool off"
      end

      def scope
        return "not tried, as it is set to #{scope_setting}" unless scope_setting == "on"

        Native.enabled? ? "right: #{CumoTrial.scope(arrays: defined?(Cumo::NArray))}" : "not tried, as the pool is off"
      end

      def scope_setting = @env["CUMO_MEMORY_POOL_SCOPE"].scrub.strip.downcase.sub(/\A\z/, "on")

      def settings
        garbage = CumoPool.garbage_limit
        idle = Native.idle_seconds
        rows = {
          "CUMO_MEMORY_POOL" => Native.enabled? ? "on" : "off",
          "CUMO_MEMORY_POOL_BACKEND" => CumoPool.backend.name,
          "CUMO_MEMORY_POOL_LIMIT" => Text.bytes(CumoPool.limit),
          "CUMO_MEMORY_POOL_GC" => Native.pacing? ? "on" : "off",
          "CUMO_MEMORY_POOL_GARBAGE" => garbage ? Text.bytes(garbage) : "none",
          "CUMO_MEMORY_POOL_IDLE" => idle ? format("%g s", idle) : "off",
          "CUMO_MEMORY_POOL_SCOPE" => Text.printable(scope_setting),
          **FILE_SETTINGS.to_h { [_1, @env[_1].empty? ? "off" : "on"] }
        }.map { |name, value| [name, value, origin(@env[name])] }
        puts "Settings", Text.table(rows, indent: "  ")
      end

      def origin(setting) = setting.empty? ? "(default)" : "(set to #{setting.inspect})"
    end
  end
end
