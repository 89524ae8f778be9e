# frozen_string_literal: true

# One expression on arrays of 4 MiB, added in place to a total, so that nothing outlives a round.
require "cumo/narray"

def accumulate(total, left, right)
  total.inplace + (((left * right) + left) * 0.5) # rubocop:disable Lint/Void -- it adds in place
  nil
end

size = 1 << 20
left = Cumo::SFloat.new(size).seq(0, 1.0 / size)
right = 1.0 - left
total = Cumo::SFloat.zeros(size)
6000.times { accumulate(total, left, right) }

puts "result : #{total.sum.extract_cpu}"
