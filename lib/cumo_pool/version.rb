# frozen_string_literal: true

module CumoPool
  VERSION = "0.1.0"
end
