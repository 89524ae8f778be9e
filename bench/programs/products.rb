# frozen_string_literal: true

# Large matrix products with a read in each step, so the host mostly waits for the card.
require "cumo/narray"

matrix = (Cumo::SFloat.new(2048, 2048).rand - 0.5) / 16
state = matrix.dup
norms = Array.new(600) do
  state = Cumo::NMath.tanh(state.dot(matrix)) + matrix
  state.abs.mean.extract_cpu
end

puts "result : #{norms.last}"
