# frozen_string_literal: true

# Plain arithmetic on arrays of BYTES bytes: seven temporaries a round, none freed by hand.
# Every round adds to the total, so one corrupt temporary shows in the result.
require "cumo/narray"

size = Integer(ENV.fetch("BYTES")) / 4
a = Cumo::SFloat.new(size).seq / size
b = 1.0 - a
c = a + 2.0
total = Cumo::SFloat.zeros(size)

Integer(ENV.fetch("ROUNDS")).times do
  y = (a * b) + c
  total += (y - a) * (y + b) / c
end

puts "result : #{total.sum.extract_cpu}"
