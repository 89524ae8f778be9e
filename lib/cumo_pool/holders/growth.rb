# frozen_string_literal: true

module CumoPool
  # Which holders have the blocks of a profile's growing lines. Cumo does not tell an array's address, so they
  # are matched by how many blocks they have of each size.
  module HolderGrowth
    # A holder with under this share of what a line's main holder has only sees its latest results.
    LEAST_SHARE = 0.25

    class << self
      # Holders and lines are counts by size. Gives the bytes that each holder has from those lines.
      def bytes(holders, lines)
        unclaimed = Hash.new { |all, size| all[size] = {} }
        holders.each_with_index { |sizes, holder| sizes.each { |size, count| unclaimed[size][holder] = count } }
        totals = Array.new(holders.size, 0)
        lines.each { |sizes| shares(sizes, unclaimed).each { |holder, share| totals[holder] += share } }
        totals
      end

      private

      def shares(sizes, unclaimed)
        shares = Hash.new(0)
        sizes.each { |size, count| claim(unclaimed[size], count) { |holder, taken| shares[holder] += taken * size } }
        most = shares.values.max
        shares.select { |_, share| share >= LEAST_SHARE * most }
      end

      # Takes the blocks from the holders whose counts come closest.
      def claim(counts, wanted)
        until wanted.zero? || counts.empty?
          holder, count = counts.min_by { |_, other| (other - wanted).abs }
          taken = [count, wanted].min
          counts.delete(holder) if (counts[holder] -= taken).zero?
          wanted -= taken
          yield holder, taken
        end
      end
    end
  end
  private_constant :HolderGrowth
end
