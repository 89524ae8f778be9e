# frozen_string_literal: true

# Each step moves BYTES in by from_binary, or out by to_binary, and runs two kernels on them.
require "cumo/narray"

size = Integer(ENV.fetch("BYTES")) / 4
steps = Integer(ENV.fetch("STEPS"))
total = Cumo::SFloat.new(size).seq / size
read = 0.0

if ENV.fetch("WAY") == "in"
  batch = total.to_binary
  steps.times { total = (total * 0.5) + Cumo::SFloat.from_binary(batch) }
else
  steps.times { |step| read += (total = (total * 0.5) + 1).to_binary.unpack1("f", offset: 4 * (step % size)) }
end

puts "result : #{total.sum.extract_cpu} #{read}"
