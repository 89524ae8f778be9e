# frozen_string_literal: true

# Reads a result on the host again and again, beside small arrays that kernels keep using. Each
# read pulls a managed page to the host, along with whatever else the pool has put on that page.
require "cumo/narray"

floats_in_a_kib = 256
weights = Cumo::SFloat.new(floats_in_a_kib).seq / floats_in_a_kib
hot = Array.new(4) { |index| weights + index }
total = 0.0
read = { "scalar" => ->(array) { array.sum.extract_cpu },
         "count" => ->(array) { (array > 1).count_true.extract_cpu },
         "array" => ->(array) { array.to_a.last } }.fetch(ENV.fetch("READ"))

3000.times do
  hot.map! { |array| (array * 0.5) + weights }
  total += read.call(hot.first * hot.last)
end

puts "result : #{total}"
