# frozen_string_literal: true

require_relative "bench"

module Bench
  # A list of allocations and frees that ends with nothing live, so that it can be repeated.
  class Load
    # Ten turnovers of the largest synthetic load, in under two seconds for the slowest pool.
    SYNTHETIC_PAIRS = 100_000
    SEED = 1
    # One step on disk: size, slot, and 1 for a free. native/replay.cpp and pool/ read it.
    STEP = "QLL"

    # A load that has not been read or generated yet.
    Recipe = Struct.new(:name, :group, :steps) do
      def build = Load.new(name).tap(&steps).finish
    end

    class << self
      def recipes = synthetic + changing + traces

      # What each thread replays in the scaling test: short, so that all stop soon after they are told to.
      def per_thread = new("threads").churn(100, 256..MIB, 2000).finish

      def trace_folder = File.expand_path(Bench.option("BENCH_TRACES") || File.join(SHARED, "traces"))

      private

      def synthetic
        { "one-size" => [1, (4 * KIB)..(4 * KIB)], "1000-live" => [1000, 256..(4 * MIB)],
          "10000-live" => [10_000, 256..(64 * KIB)] }.map do |name, (live, sizes)|
          Recipe.new(name, "synthetic", ->(load) { load.churn(live, sizes, SYNTHETIC_PAIRS) })
        end
      end

      def changing
        { "growing-caches" => :growing_caches, "changing-batches" => :changing_batches,
          "growing-block" => :growing_block }.map { |name, steps| Recipe.new(name, "changing", steps.to_proc) }
      end

      def traces
        files = Dir.glob("**/*.csv", base: trace_folder)
        Bench.say "No traces under #{trace_folder} (BENCH_TRACES): synthetic loads only." if files.empty?
        files.map do |file|
          Recipe.new(file.delete_suffix(".csv"), File.dirname(file), ->(load) { load.read("#{trace_folder}/#{file}") })
        end
      end
    end

    attr_reader :name, :pairs, :peak_bytes

    def initialize(name)
      @name = name
      @steps = String.new
      @live = {}
      @spare_slots = []
      @pairs = @live_bytes = @peak_bytes = 0
    end

    # Fills `live` places with log-uniform sizes, then replaces one at random at a time.
    def churn(live, sizes, pairs)
      random = Random.new(SEED)
      pairs.times do |index|
        place = index < live ? index : random.rand(live)
        free(place)
        allocate(place, (sizes.begin * (sizes.end.fdiv(sizes.begin)**random.rand)).round)
      end
      self
    end

    # 48 caches, each replaced in turn by one that is 8 KiB longer, from 16 to 32 MiB.
    def growing_caches
      (16 * MIB).step(32 * MIB, 8 * KIB) { |size| 48.times { |cache| replace(cache, size) } }
    end

    # Twelve temporaries of a random batch size, and one small result that outlives them.
    def changing_batches
      random = Random.new(SEED)
      2000.times do |step|
        n = random.rand(64..2048)
        12.times { |index| allocate([index], index < 6 ? 16 * n * n : 16_384 * n) }
        allocate(step, 64 * n)
        12.times { |index| free([index]) }
      end
    end

    # One block that keeps growing, and one more small one that stays, each step.
    def growing_block
      1.upto(2000) do |step|
        replace(:block, 300_000 * step)
        allocate(step, 64 * KIB)
      end
    end

    def read(path)
      header, *rows = File.readlines(path, chomp: true).reject(&:empty?).map { |line| line.split(",") }
      case header
      in ["Thread", "Time", "Action", "Pointer", "Size", *] then read_log(rows)
      in ["id", "lower", "upper", "size"] then read_lifetimes(rows)
      else raise Error, "#{path} is neither an RMM log nor a table of id,lower,upper,size"
      end
      self
    rescue ArgumentError, TypeError => e
      raise Error, "#{path} has a bad row: #{e.message}"
    end

    def finish
      free(@live.first.first) until @live.empty?
      pairs.positive? ? self : raise(Error, "#{name} allocates nothing")
    end

    def write(folder) = File.join(folder, "#{name.tr("/", "-")}.steps").tap { |path| File.binwrite(path, @steps) }

    def facts = { work: name, pairs:, peak_bytes: }

    private

    def read_log(rows)
      rows.each do |_thread, _time, action, pointer, size|
        free(pointer) if %w[allocate free].include?(action)
        allocate(pointer, Integer(size, 10)) if action == "allocate"
      end
    end

    # Frees come first on a tie, and rows keep their order otherwise.
    def read_lifetimes(rows)
      events = rows.each_with_index.flat_map do |row, index|
        lower, upper, size = row.values_at(1, 2, 3).map { |field| Integer(field, 10) }
        upper > lower ? [[lower, 1, index, size], [upper, 0, index]] : []
      end
      events.sort.each { |_time, _order, index, size| size ? allocate(index, size) : free(index) }
    end

    # Pools disagree on what an empty request means, and none does any work for one.
    def allocate(key, size)
      return unless size.positive?

      slot = @spare_slots.pop || @live.size
      @live[key] = [size, slot]
      [size, slot, 0].pack(STEP, buffer: @steps)
      @pairs += 1
      @peak_bytes = [@peak_bytes, @live_bytes += size].max
    end

    # The new block exists before the old one goes, as when one is copied into the other.
    def replace(key, size)
      @live[:replaced] = @live.delete(key) if @live.key?(key)
      allocate(key, size)
      free(:replaced)
    end

    def free(key)
      size, slot = @live.delete(key)
      return unless size

      [size, slot, 1].pack(STEP, buffer: @steps)
      @spare_slots << slot
      @live_bytes -= size
    end
  end
end
