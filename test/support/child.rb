# frozen_string_literal: true

require "fiddle"
require "rbconfig"
require "tmpdir"
require_relative "builds"

module TestSupport
  # Runs Ruby in a fresh process with a chosen driver and Cumo. test_helper.rb describes the options.
  module Child
    Result = Struct.new(:value, :stdout, :stderr, :status, keyword_init: true) do
      def complaints = stderr.scrub.scan(/^fake_cuda: (.*)/).flatten
    end

    LIB = File.join(Builds::ROOT, "lib")
    SCRIPT = File.join(__dir__, "snippet.rb")
    FAKE_MODES = %i[fake cuda11 stub no_device no_concurrent_access].freeze
    # Only a deadlock takes this long, even on a loaded machine.
    HANG_SECONDS = 180

    # Keeps this process, and any that it starts, from the real driver: the loader answers a later
    # request for libcuda with the one that is already open. Also puts the gem on the load path.
    def self.confine(driver)
      ENV.update(Object.new.extend(self).child_env(driver:))
      @fake = Fiddle::Handle.new(File.join(Builds.driver, "libcuda.so.1"), Fiddle::RTLD_NOW)
      $LOAD_PATH.unshift(LIB)
    end

    # The environment that gives a process this driver and this Cumo, and none of the caller's settings.
    def child_env(driver: default_driver, cumo: nil)
      settings = ENV.keys.grep(/\A(CUMO_MEMORY_POOL|FAKE_CUDA_|RUBY_GC_)/).to_h { [_1, nil] }
      settings.merge(driver_env(driver), cumo_env(cumo))
    end

    # Runs any command and asserts only that it ends.
    def run_command(*command, env: {}, timeout: HANG_SECONDS, chdir: Dir.pwd, **machine)
      Dir.mktmpdir("cumo_pool") do |folder|
        out, err = %w[out err].map { File.join(folder, _1) }
        env = checked_env(child_env(**machine).merge(env.to_h { |name, value| [name.to_s, value&.to_s] }))
        status = wait_or_kill(Process.spawn(env, *command, in: File::NULL, out:, err:, chdir:, pgroup: true), timeout)
        flunk "the child hung for #{timeout} s\n#{File.read(out)}#{File.read(err)}" unless status
        Result.new(stdout: File.read(out), stderr: File.read(err), status:)
      end
    end

    # Runs a snippet, and passes on its assertions, skips and exceptions.
    def run_ruby(code, cumo: nil, features: [*("cumo" if cumo), "cumo_pool"], wrapper: [], **options)
      place = caller_locations.find { _1.path != __FILE__ }
      Dir.mktmpdir("cumo_pool") do |folder|
        job = File.join(folder, "job")
        File.binwrite(job, Marshal.dump({ code:, file: place.path, line: place.lineno + 1, features: }))
        result = run_command(*wrapper, RbConfig.ruby, "-I", LIB, SCRIPT, job, cumo:, **options)
        result.value = take_outcome("#{job}.outcome", result)
        result
      end
    end

    # Like #run_ruby, but the child must also exit cleanly, and its stderr be empty or match `stderr`.
    def in_child(code, stderr: /\A\z/, **options)
      result = run_ruby(code, **options)
      assert_predicate result.status, :success?, "the child ended with #{result.status}\n#{result.stderr}"
      assert_empty result.complaints, "the fake driver complained"
      assert_match stderr, result.stderr
      result.value
    end

    private

    def default_driver = :fake
    def default_cumo = {}
    def checked_env(env) = env
    def prepend_path(name, entry) = { name => [entry, *ENV.fetch(name, nil)].join(":") }

    def driver_env(driver)
      case driver
      when *FAKE_MODES
        prepend_path("LD_LIBRARY_PATH", Builds.driver(cuda11: driver == :cuda11)).merge("FAKE_CUDA_MODE" => driver.name)
      when :host then driver_env(:fake).merge("CUMO_MEMORY_POOL_BACKEND" => "host")
      when :none then driver_env(:fake).merge(prepend_path("LD_PRELOAD", "#{Builds.hidden_driver}/hide_driver.so"))
      else raise ArgumentError, "no driver #{driver.inspect} in this suite"
      end
    end

    def cumo_env(cumo)
      return {} unless cumo

      options = default_cumo.merge(cumo == true ? {} : cumo)
      prepend_path("RUBYLIB", Builds.stand_in(**options))
    end

    def wait_or_kill(pid, seconds)
      waiter = Process.detach(pid)
      waiter.join(seconds)&.value
    ensure
      Process.kill(:KILL, -pid) if waiter&.alive?
    end

    def take_outcome(path, result)
      return unless File.exist?(path)

      outcome = Marshal.load(File.binread(path)) # rubocop:disable Security/MarshalLoad
      self.assertions += outcome[:assertions]
      return outcome[:value] unless outcome.key?(:error)

      skip outcome[:message] if outcome[:error] == "Minitest::Skip"
      lines = outcome[:backtrace].grep_v(/minitest|snippet\.rb/).first(6)
      flunk ["in the child: #{outcome[:message]} (#{outcome[:error]})", *lines, result.stderr].join("\n")
    end
  end
end
