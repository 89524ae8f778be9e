# frozen_string_literal: true

module CumoPool
  VERSION = "0.2.0"
end
