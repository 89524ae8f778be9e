# frozen_string_literal: true

module CumoPool
  # Searches for holders while a line grows and as memory runs out, since their variables may be gone by the end.
  class HolderWatch
    # Searches of either kind stop while they have taken this much longer than the rest of the program.
    SPARE_SECONDS = 2

    @all = []

    def self.add(watch) = @all << watch

    # The extension calls this soon after each of a profile's full collections.
    def self.after_census = (@all.each(&:look) if Ractor.current == Ractor.main)

    def initialize(profiler)
      @profiler = profiler
      @started = now
      @spent = Hash.new(0)
      # The latest search that found a variable for a line, by its site, and the one at the latest error.
      @searches = {}
      # An error is raised again by each rescue that passes it on.
      @seen = ObjectSpace::WeakMap.new
      self.class.add(self)
      TracePoint.new(:raise) { look(_1.raised_exception) if _1.raised_exception in AnyOutOfMemory }.enable
    end

    # Interrupts wait meanwhile, so that +search+ rescues none of the program's.
    def look(error = nil)
      return if @profiler.inherited? || @seen.key?(error)
      return if 2 * @spent[error.nil?] > SPARE_SECONDS + (began = now) - @started

      Thread.handle_interrupt(Object => :never) { search(error) }
      @spent[error.nil?] += now - began
    end

    # The holders that best explain the +profile+ of a program that ended with +error+, and the leak's variable.
    def result(profile, error)
      line = profile.recording[:suspects].keys.first
      found = @searches[:error] if error in AnyOutOfMemory
      note(HolderGroups.new(profile)) if !found && line && !ProfileText.let_go?(line)
      found ||= @searches[line&.site] || HolderGroups.new(profile)
      [found.holders, found.variables[line&.site]]
    end

    private

    def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

    # A search that fails is made again at the end, which says why.
    def search(error)
      profile = @profiler.so_far(collect: false)
      found = note(HolderGroups.new(profile)) if error || profile.recording[:suspects].any?
      @searches[:error] = found if error
      @seen[error] = true if error
    rescue StandardError
      nil
    end

    # A variable that was once named is not given up for a stack, which may only have a stale address.
    def note(found)
      found.variables.each { |site, way| @searches[site] = (@searches[site] if way.start_with?("the stack")) || found }
      found
    end
  end
  private_constant :HolderWatch
end
