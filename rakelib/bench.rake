# frozen_string_literal: true

# Options come from the environment: see bench/README.md.
namespace :bench do
  run = lambda do |file, &work|
    require_relative "../bench/lib/#{file}"
    work.call
  rescue Bench::Error => e
    abort "bench: #{e.message}"
  end

  desc "Time Cumo programs on stock Cumo, with tuned GC variables, and with the gem (needs a GPU)"
  task :cumo, [:folder] => :compile do |_task, arguments|
    run.call("cumo_run") { Bench::CumoRun.new(arguments[:folder]).call }
  end

  desc "Compare stock Cumo and the gem at the least limit at which stock finishes a program (needs a GPU)"
  task :tight, [:folder] => :compile do |_task, arguments|
    run.call("tight_run") { Bench::TightRun.new(arguments[:folder]).call }
  end

  desc "Time single Cumo calls on stock Cumo and with the gem (needs a GPU)"
  task(calls: :compile) { run.call("calls_run") { Bench::CallsRun.new.call } }

  desc "Replay allocation loads through this pool, PyTorch, RMM, cudaMallocAsync and Cumo (needs a GPU)"
  task(peers: :compile) { run.call("peers_run") { Bench::PeersRun.new.call } }

  desc "Measure the pool on a simulated card (needs no GPU)"
  task(core: :compile) { run.call("core_run") { Bench::CoreRun.new.call } }

  desc "Make Markdown tables and SVG charts from raw results (files or folders; BENCH_OUT by default)"
  task(:chart) { |_task, arguments| run.call("publication") { Bench::Publication.new(arguments.extras).call } }

  desc "Build the benchmarks' native parts, for use elsewhere with CUMO_POOL_PREBUILT=1"
  task :build do
    run.call("peers_run") do
      puts Bench::Build.harness, Bench::Build.preloads
      Bench::PeersRun.build(Bench::Peer.all).each do |peer, path|
        puts path.is_a?(String) ? path : "#{peer.name} is missing here: #{path.message}"
      end
      puts Bench::Build.core
    end
  end
end
