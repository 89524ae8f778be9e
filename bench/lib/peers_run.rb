# frozen_string_literal: true

require "tmpdir"
require_relative "limit"
require_relative "load"
require_relative "peer"
require_relative "peers_report"
require_relative "results"

module Bench
  # rake bench:peers. In each run every pool takes a turn, and replays all loads in a new process.
  # A pool's time can move twofold between processes, so no figure rests on one.
  class PeersRun
    HOST = File.join(__dir__, "replay_host.rb")
    DEFAULT_RUNS = 5
    THREADS = [1, 8].freeze
    # A pool of managed memory stays far from what could hang a shared card.
    MOST_MANAGED_BYTES = 4 * GIB

    Job = Struct.new(:argument, :record)

    # Builds in parallel. Gives each peer its library's path, or the Bench::Error that says why it is missing.
    def self.build(peers)
      source = ->(peer) { peer.other_build || peer.library }
      builds = peers.uniq(&source).to_h do |peer|
        [source[peer], Thread.new do
          peer.path
        rescue Error => e
          e
        end]
      end
      peers.to_h { |peer| [peer, builds[source[peer]].value] }
    end

    def initialize
      @peers = Bench.choose("BENCH_PEERS", Peer.all)
      @recipes = Bench.choose("BENCH_LOADS", [*Load.recipes, Load::Recipe.new("threads")])
      @runs = Bench.count_option("BENCH_RUNS", DEFAULT_RUNS)
      @harness = Build.harness
      @preloads = Build.preloads
      @libraries = self.class.build(@peers)
      @results = Results.new("peers")
    end

    def call
      Bench.say @results.machine
      Dir.mktmpdir("bench") do |folder|
        @answers = File.join(folder, "answers")
        jobs = @recipes.flat_map { |recipe| jobs_for(recipe, folder) }
        @runs.times do |run|
          turns = jobs.map { |job| Job.new(job.argument, job.record.merge(run:)) }
          @peers.rotate(run).each { |peer| take_turn(peer, turns) }
        end
      end
      report = PeersReport.new(@results.records)
      Bench.say "\n#{report}\n\nRaw results: #{@results.path}"
      raise Error, "the gem's pool did not finish every load" unless report.ok?
    end

    private

    def jobs_for(recipe, folder)
      load = recipe.steps ? recipe.build : Load.per_thread
      path = load.write(folder)
      return [Job.new(path, load.facts.merge(group: recipe.group))] if recipe.steps

      THREADS.map { |threads| Job.new("#{path}@#{threads}", load.facts.merge(threads:)) }
    end

    def take_turn(peer, jobs)
      library = @libraries[peer]
      return give_up(peer, jobs, "missing", library.message) if library.is_a?(Error)

      benched, jobs = jobs.partition { |job| sits_out?(peer, job.record) }
      benched.each { |job| note(peer, job, status: "sits out") }
      jobs = replay(peer, library, jobs) until jobs.empty?
    end

    # Cumo's pool keeps every size that it has seen, so changing sizes take it far past their live bytes.
    def sits_out?(peer, facts)
      peer.managed? && (facts[:threads] || facts[:group] == "changing" || facts[:peak_bytes] > MOST_MANAGED_BYTES)
    end

    # Returns the jobs left for a new process: a failure costs only the load that it happened on.
    def replay(peer, library, jobs)
      File.write(@answers, "")
      child = Child.ruby(*peer.ruby_flags, HOST, @harness, library, @answers, *jobs.map(&:argument),
                         env: Limit.apply(peer.full_env, @preloads))
      opened, *answers = File.readlines(@answers).map { |line| JSON.parse(line, symbolize_names: true) }
      return give_up(peer, jobs, "failed", child.failure) unless opened

      answers.zip(jobs) { |answer, job| note(peer, job, status: "ok", **opened, **answer) }
      Bench.say "#{peer.name}: #{answers.map { |answer| progress(answer) }.join(" ")}"
      after(child, peer, jobs.drop(answers.size))
    end

    # A pool that ran out of time gets no second process, so one hang cannot use up the whole run.
    def after(child, peer, unfinished)
      Bench.say "#{peer.name} failed at exit: #{child.failure}" if child.failure && unfinished.empty?
      lost = child.timed_out? ? unfinished : unfinished.first(1)
      give_up(peer, lost, "failed", child.failure) if lost.any?
      unfinished - lost
    end

    def give_up(peer, jobs, status, reason)
      Bench.say "#{peer.name}: #{status}#{" on #{jobs.first.record[:work]}" if jobs.one?}: #{reason}"
      jobs.each { |job| note(peer, job, status:, reason:) }
      []
    end

    def note(peer, job, outcome) = @results << job.record.merge(peer: peer.name, ours: peer.ours?, **outcome)

    def progress(answer)
      answer[:warm_ns] ? "#{Table.nanoseconds(answer[:warm_ns])}ns" : "#{Table.whole(answer[:pairs_per_second])}/s"
    end
  end
end
