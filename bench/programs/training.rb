# frozen_string_literal: true

# Activations that live through a forward pass, grow old, and die in the backward one. With the weights,
# 165 arrays of 8 MiB are live at the turn: 1,320 MiB.
require "cumo/narray"

def layer(input, weight) = (input * weight) + 0.25

def step(weights, gradient, tape)
  100.times { |depth| tape << layer(tape.last || weights.last, weights[depth % weights.size]) }
  gradient.inplace + tape.pop until tape.empty?
end

size = 2 << 20
weights = Array.new(64) { |index| Cumo::SFloat.new(size).fill(0.5 + (index / 256.0)) }
gradient = Cumo::SFloat.zeros(size)
tape = []

60.times { step(weights, gradient, tape) }

puts "result : #{gradient.mean.extract_cpu}"
