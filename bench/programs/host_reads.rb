# frozen_string_literal: true

# Reduces and reads the answer on the host, beside small arrays that kernels keep using. Each read
# pulls a managed page to the host, along with whatever else the pool has put on that page.
require "cumo/narray"

floats_in_a_kib = 256
weights = Cumo::SFloat.new(floats_in_a_kib).seq / floats_in_a_kib
hot = Array.new(4) { |index| weights + index }
total = 0.0

1000.times do
  hot.map! { |array| (array * 0.5) + weights }
  total += (hot.first * hot.last).sum.extract_cpu
end

puts "result : #{total}"
