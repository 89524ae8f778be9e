# frozen_string_literal: true

module CumoPool
  module CLI
    # cumo-pool doctor. Each finding is printed at once, so a crash in the driver or in Cumo shows how far it got.
    class Doctor < Command
      USAGE = "doctor"
      PURPOSE = "Check Ruby, the driver, the cards and Cumo, and show the settings in force"

      def call(arguments)
        misuse("doctor takes no arguments") unless arguments.empty?
        @problems = 0
        trace = ENV.fetch("CUMO_MEMORY_POOL_TRACE", "")
        show "Ruby", "#{RUBY_VERSION} (#{RUBY_PLATFORM})"
        if check("cumo_pool") { extension } && check("Driver") { driver }
          check("Cumo") { cumo }
          check("Settings") { settings(trace) }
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

      def extension
        load_gem
        show "cumo_pool", VERSION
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

        show label, prefetch ? text : "#{text}; it cannot prefetch managed memory"
      end

      def cumo
        require "cumo"
        show "Cumo", Cumo::VERSION
        check("Attached") { attachment }
      rescue LoadError => e
        raise unless e.path == "cumo"

        show "Cumo", "not installed"
        show "Attached", "no, as there is no Cumo; buffers work without it"
      end

      def attachment
        raise Failure, "no, because #{Attachment.failure || "Cumo's library is not loaded"}" unless CumoPool.attached?
        return show("Attached", "yes, with the pool off") unless Native.enabled?

        before = CumoPool.stats[:allocations]
        Cumo::UInt8.new(1024).allocate.free
        return problem("Attached", "a test array did not come from the pool") if CumoPool.stats[:allocations] == before

        show "Attached", "yes: a test array came from the pool"
      end

      def settings(trace)
        rows = {
          "CUMO_MEMORY_POOL" => Native.enabled? ? "on" : "off",
          "CUMO_MEMORY_POOL_BACKEND" => CumoPool.backend.name,
          "CUMO_MEMORY_POOL_LIMIT" => Text.bytes(CumoPool.limit),
          "CUMO_MEMORY_POOL_GC" => Native.pacing? ? "on" : "off"
        }.map { |name, value| [name, value, origin(ENV.fetch(name, ""))] }
        rows << ["CUMO_MEMORY_POOL_TRACE", trace.empty? ? "off" : "on", origin(trace)]
        puts "Settings", Text.table(rows, indent: "  ")
      end

      def origin(setting)
        setting.empty? ? "(default)" : "(set to #{setting.inspect})"
      end
    end
  end
end
