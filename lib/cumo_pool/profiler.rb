# frozen_string_literal: true

require "rbconfig"

# Starting and ending profiles.
module CumoPool
  # A profile that is still recording.
  class Profiler
    # Keys of Ractor-local values.
    STARTED = :cumo_pool_started_profiler
    LAST = :cumo_pool_last_profile

    # A frame whose path holds one of these is the gem's, Cumo's or Ruby's, and its caller is charged.
    OWN = Ractor.make_shareable(
      ["#{__dir__}/", "#{__dir__}.rb", "<internal:",
       "/lib/cumo/", "/cumo/narray/", "/cumo/cuda/", "/cumo/linalg.rb", "/cumo.rb"]
    )

    # The standard library, installed gems, and the stubs that start their programs. The extension also
    # knows vendor/, and gems in folders that are chosen later.
    LIBRARIES = Ractor.make_shareable(
      [*RbConfig::CONFIG.values_at("rubylibdir", "rubyarchdir", "sitedir", "vendordir", "bindir"),
       *(defined?(Gem) ? [Gem.bindir, *Gem.path.product(%w[gems bin]).map { File.join(_1) }] : [])]
        .grep(%r{\A/.}).flat_map { [_1, *(File.realpath(_1) if File.directory?(_1))] }.uniq.map { File.join(_1, "") }
    )

    def initialize(wants_holders: false)
      @id = Native.profile_start([OWN, LIBRARIES, Text.working_folder], wants_holders)
      @pid = Process.pid
    end

    # A profile does not go on in a forked child.
    def inherited? = @pid != Process.pid

    # The profile up to now. The collection tells garbage from what is referenced, unless one has just run.
    def so_far(value = nil, collect: true)
      micros, held = Native.profile_held(@id)
      GC.start if collect
      Profile.new(Native.profile_result(@id, micros).update(seconds: micros / 1e6, held:), value)
    end

    def finish(value = nil)
      so_far(value)
    ensure
      Native.stop_observing(@id)
    end
  end
  private_constant :Profiler

  class << self
    # Records every allocation made while the block runs, on any thread, by the Ruby line that made it.
    # If the block raises or jumps out, the profile is left in +last_profile+.
    def profile
      raise ArgumentError, "CumoPool.profile needs a block" unless block_given?

      profiler = Profiler.new
      value = yield
      finished = true
      profiler.finish(value)
    ensure
      Ractor.current[Profiler::LAST] = profiler.finish if profiler && !finished
    end

    # This Ractor's latest profile whose block did not return, or nil.
    def last_profile = Ractor.current[Profiler::LAST]

    # Starts a profile that lasts until +stop_profile+.
    def start_profile
      raise Error, "a profile has already been started: call CumoPool.stop_profile first" if started_profiler

      Ractor.current[Profiler::STARTED] = Profiler.new
      nil
    end

    # Returns the Profile since +start_profile+.
    def stop_profile
      profiler = started_profiler or raise Error, "no profile has been started: call CumoPool.start_profile first"
      Ractor.current[Profiler::STARTED] = nil
      profiler.finish
    end

    private

    def started_profiler
      profiler = Ractor.current[Profiler::STARTED]
      profiler unless profiler&.inherited?
    end
  end
end
