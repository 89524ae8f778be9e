# frozen_string_literal: true

require "cumo"

# Reverse-mode differentiation, as small as it can be while it leaks as real libraries do: a result
# refers to its whole graph. The tests install it as a gem. It uses only what the stand-in Cumo has too.
module TinyGrad
  class Variable
    attr_reader :data, :creator, :grad

    def initialize(data, creator = nil)
      @data = data
      @creator = creator
    end

    def scale(factor) = Scale.new(factor).call(self)
    def shift(offset) = Shift.new(offset).call(self)
    def sum = Sum.new.call(self)
    def to_f = data.extract_cpu

    def backward(grad = 1.0)
      creator ? creator.input.backward(creator.backward(grad)) : @grad = grad
    end
  end

  class Function
    attr_reader :input

    def initialize(constant = nil)
      @constant = constant
    end

    def call(input)
      @input = input
      Variable.new(forward(input.data), self)
    end
  end

  class Scale < Function
    def forward(data) = data * @constant
    def backward(grad) = grad * @constant
  end

  class Shift < Function
    def forward(data) = data + @constant
    def backward(grad) = grad
  end

  class Sum < Function
    def forward(data) = data.sum
    def backward(grad) = Cumo::SFloat.new(input.data.size).fill(grad)
  end

  class Model
    def initialize(layers:, size:)
      @layers = layers
      @weights = Array.new(layers) { Cumo::SFloat.zeros(size) }
    end

    def loss(batch)
      @layers.times.reduce(Variable.new(batch)) { |hidden, _| hidden.scale(0.5).shift(1.0) }.sum
    end
  end
end
