# frozen_string_literal: true

require_relative "table"

module Bench
  # The tables for the records of rake bench:core.
  class CoreReport
    def initialize(records)
      @failed, @records = records.partition { |record| record[:failure] }
    end

    def ok? = @failed.empty?

    def to_s
      [*loads, *holes, *live, *threads, *@failed.map { |record| "#{record[:work]} failed: #{record[:failure]}" }]
        .join("\n\n")
    end

    private

    # Each row also gets the first record, which its ratio is to.
    def section(caption, header, records)
      records.empty? ? [] : [caption, Table.render(header, records.map { |record| yield record, records.first })]
    end

    def experiment(name) = @records.select { |record| record[:work] == name }

    def ratio(record, first, key) = (Table.ratio(record[key].fdiv(first[key])) if record[key] && first[key])

    def loads
      header = ["load", "cold ns", "warm ns", "live MiB", "reserved / live", "driver calls, cold / warm"]
      section("Loads on a simulated card. Times are per allocate + free pair.", header,
              @records.select { |record| record[:reserved_bytes] }) do |record|
        [record[:work], *record.values_at(:cold_ns, :warm_ns).map { |time| Table.nanoseconds(time) },
         Table.mib(record[:peak_bytes]), Table.fixed(record[:reserved_bytes].fdiv(record[:peak_bytes]), 2),
         Table.driver_calls(record)]
      end
    end

    def holes
      section("Blocks of distinct sizes with every other one freed, then a million pairs.",
              ["holes", "ns per pair", "ratio"], experiment("holes")) do |record, first|
        [Table.whole(record[:blocks] / 2), Table.nanoseconds(record[:ns]), ratio(record, first, :ns)]
      end
    end

    def live
      header = ["live blocks", "ns per pair", "instructions per pair", "ratio", "bookkeeping bytes per block"]
      section("Replacing random live blocks.", header, experiment("live")) do |record, first|
        [Table.whole(record[:blocks]), Table.nanoseconds(record[:ns]),
         Table.whole(record[:instructions]) || "not counted", ratio(record, first, :instructions),
         Table.fixed(record[:bookkeeping_bytes].fdiv(record[:blocks]), 1)]
      end
    end

    def threads
      section("Each thread on its own stream. Scaling stops at the number of cores.",
              ["threads", "million pairs a second", "scaling"], experiment("threads")) do |record, first|
        [record[:threads], Table.fixed(record[:pairs_per_second] / 1e6, 2), ratio(record, first, :pairs_per_second)]
      end
    end
  end
end
