# frozen_string_literal: true

module CumoPool
  module CLI
    # The doctor's short run of Cumo on the pool, in about 2 MiB. Each check says what it saw, or raises.
    module CumoTrial
      ELEMENTS = 4096
      BYTES = ELEMENTS * 8
      ROUNDS = 32

      class << self
        def allocation
          raise Failure, "a test array did not come from the pool" if rise_in(:used_bytes) { @kept = fresh } < BYTES

          "a test array came from the pool"
        end

        def reuse
          fresh.free
          # What a pool has cut into blocks grows with each array that finds none free.
          cut = rise_in(:used_bytes, :free_bytes) { ROUNDS.times { fresh.free } }
          raise Failure, "a freed array's memory was not used again" if cut > BYTES

          # A stale pointer on the stack may keep a few.
          left = rise_in(:used_bytes) { ROUNDS.times { fresh } && GC.start }
          raise Failure, "a collection did not free dropped arrays" if left > ROUNDS / 2 * BYTES

          "freed and collected arrays go back to the pool"
        end

        # Small whole numbers are exact in a DFloat, in whatever order a kernel adds them.
        def results
          kept = Array.new(ROUNDS) do |round|
            GC.start if (round % 8).zero?
            array = (Cumo::DFloat.new(ELEMENTS).seq * 3) + round
            raise Failure, "a sum was wrong" unless number(array.sum) == expected(round).sum

            array
          end
          intact = kept.each_with_index.all? { |array, round| array.to_a == expected(round) }
          raise Failure, "an array changed while others came and went" unless intact

          "#{ROUNDS} expressions and sums agree with Ruby's"
        end

        def scope(arrays:)
          make = -> { arrays ? fresh : CumoPool.allocate(BYTES) }
          result = nil
          left = rise_in(:used_bytes) { result = CumoPool.scope { ROUNDS.times { make.call } && make.call } }
          raise Failure, "a scope did not free its temporaries" if left > ROUNDS / 2 * BYTES

          # This raises if the result was freed.
          arrays ? result.to_binary : result.address
          "a scope freed its temporary #{arrays ? "arrays" : "buffers"} and spared its result"
        end

        private

        def fresh = Cumo::UInt8.new(BYTES).allocate
        def expected(round) = Array.new(ELEMENTS) { (_1 * 3) + round }

        # In Cumo's compatible mode a sum is a Float already.
        def number(sum) = sum.is_a?(Numeric) ? sum : sum.extract_cpu

        # Earlier garbage goes first, or its release could hide the rise.
        def rise_in(*counters)
          GC.start
          before = CumoPool.stats.fetch_values(*counters).sum
          yield
          CumoPool.stats.fetch_values(*counters).sum - before
        end
      end
    end
  end
end
