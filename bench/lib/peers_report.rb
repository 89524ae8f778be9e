# frozen_string_literal: true

require_relative "table"

module Bench
  # The tables for the records of rake bench:peers. Over several runs, times are medians, and memory
  # and driver calls are the worst seen.
  class PeersReport
    TITLES = { "gem" => "cumo_pool", "torch" => "PyTorch", "rmm" => "RMM", "async" => "cudaMallocAsync",
               "expandable" => "PyTorch, expandable", "cumo" => "Cumo" }.freeze

    attr_reader :loads, :peers

    def initialize(records)
      @records = records
      @threaded, replays = records.partition { |record| record[:threads] }
      @loads = replays.group_by { |record| record[:work] }
      @peers = records.map { |record| record[:peer] }.uniq
      @rivals = records.reject { |record| record[:ours] }.map { |record| record[:peer] }.uniq
    end

    def ok? = @records.all? { |record| !record[:ours] || record[:status] == "ok" }

    def to_s
      sections = loads.empty? ? [] : replay_sections
      sections += ["Million pairs a second, each thread on its own stream.", threads] if @threaded.any?
      [versions, *sections, *absences].join("\n\n")
    end

    def title(peer) = TITLES.fetch(peer, peer)

    def warm(load, peer) = median(runs(load, peer), :warm_ns)

    def mean_lead = loads.keys.map { |load| lead(load) }.then { |leads| Bench.geometric_mean(leads) if leads.all? }

    private

    def replay_sections
      ["Warm nanoseconds per allocate + free pair: the median of the runs.", warm_times, *mean_of_each_run,
       "Cold nanoseconds per pair: the first pass, on an empty pool.",
       grid { |runs| Table.nanoseconds(median(runs, :cold_ns)) },
       "Peak bytes reserved over peak bytes live.", memory,
       "Driver calls: in the cold pass / in all warm passes together.",
       grid { |runs| Table.driver_calls(runs.max_by { |run| run[:warm_calls].to_i }) }]
    end

    def runs(load, peer) = loads[load].select { |record| record[:peer] == peer }

    def trouble(runs) = runs.empty? ? "not run" : runs.map { |run| run[:status] }.find { |status| status != "ok" }

    def median(runs, key) = (Bench.median(runs.map { |run| run[key] }) unless trouble(runs))

    def overhead(runs) = (runs.map { |run| run[:reserved_bytes].fdiv(run[:peak_bytes]) }.max unless trouble(runs))

    def cells(load) = peers.map { |peer| runs(load, peer).then { |runs| trouble(runs) || yield(runs) } }

    def header(*more) = ["load", *peers.map { |peer| title(peer) }, *more]

    def grid(&) = Table.render(header, loads.keys.map { |load| [load, *cells(load, &)] })

    def lead(load)
      fastest = @rivals.filter_map { |peer| warm(load, peer) }.min
      ours = warm(load, "gem")
      fastest / ours if fastest && ours
    end

    # The pools of one run took their turns within seconds of each other.
    def mean_of_each_run
      means = loads.values.flatten.group_by { |record| record[:run] }.values.map { self.class.new(_1).mean_lead }
      return unless means.size > 1 && means.all?

      "Against the fastest peer of the same run, the geometric mean is " \
        "#{Table.ratio_in(Bench.median(means), means)}: the median of #{means.size} interleaved runs (least to most)."
    end

    def warm_times
      rows = loads.keys.map do |load|
        [load, *cells(load) { |runs| Table.nanoseconds(median(runs, :warm_ns)) }, Table.ratio(lead(load))]
      end
      rows << ["geometric mean", *peers.map { nil }, Table.ratio(mean_lead)] if mean_lead
      Table.render(header("vs fastest peer"), rows)
    end

    def memory
      rows = loads.map do |load, records|
        [load, *cells(load) { |runs| Table.fixed(overhead(runs), 2) }, Table.mib(records.first[:peak_bytes]),
         excess(load, @rivals), excess(load, ["torch"])]
      end
      Table.render(header("live MiB", "over best peer", "over PyTorch"), rows)
    end

    def excess(load, rivals)
      best = rivals.filter_map { |peer| overhead(runs(load, peer)) }.min
      ours = overhead(runs(load, "gem"))
      format("%+.2f", ours - best) if best && ours
    end

    def threads
      counts = @threaded.map { |record| record[:threads] }.uniq.sort
      rows = @threaded.group_by { |record| record[:peer] }.map { |peer, records| thread_row(peer, records, counts) }
      Table.render(["pool", *counts.map { |count| count == 1 ? "1 thread" : "#{count} threads" }, "scaling"], rows)
    end

    def thread_row(peer, records, counts)
      groups = counts.map { |count| records.select { |record| record[:threads] == count } }
      rates = groups.map { |runs| median(runs, :pairs_per_second) }
      [title(peer), *groups.zip(rates).map { |runs, rate| trouble(runs) || Table.fixed(rate / 1e6, 2) },
       (Table.ratio(rates.last / rates.first) if rates.all?)]
    end

    def versions
      known = @records.select { |record| record[:version] }
      "#{known.map { |record| "#{title(record[:peer])} #{record[:version]}" }.uniq.join(", ")}."
    end

    def absences
      @records.select { |record| record[:reason] }.group_by { |record| record.values_at(:peer, :status, :reason) }
              .map do |(peer, status, reason), records|
        where = records.map { |record| record[:work] }.uniq
        "#{title(peer)} #{status}#{" on #{where.first}" if where.one?}: #{reason}"
      end
    end
  end
end
