# frozen_string_literal: true

require_relative "cumo.so"

# The stand-in's arrays have one dimension and do their arithmetic on the host. What they share
# with Cumo's is spelled the same. Their own are #address, #fill_bytes (queued on the current
# stream) and #allocate_unreported, and so is Cumo::StandIn:
#
#   own_pool_enabled?, own_used_bytes, own_free_bytes   the pool that the gem displaces
#   stream=, keep_plan(bytes), plan?                    only when built with `streams: true`
module Cumo
  class NArray
    def self.from_binary(bytes) = new(bytes.bytesize / self::ELEMENT_BYTE_SIZE).allocate.store_binary(bytes)
    def self.cast(values) = from_binary(values.pack("#{self::DIRECTIVE}*"))
    def self.zeros(size) = new(size).allocate.fill_bytes(0)

    attr_reader :size

    def initialize(size)
      @size = size
    end

    def byte_size = size * self.class::ELEMENT_BYTE_SIZE
    def allocate = reserve(byte_size, true)
    def allocate_unreported = reserve(byte_size, false)
    def fill(value) = allocate.store_binary([value].pack(self.class::DIRECTIVE) * size)
    def seq = allocate.store_binary(size.times.to_a.pack("#{self.class::DIRECTIVE}*"))
    def to_a = to_binary.unpack("#{self.class::DIRECTIVE}*")
    def extract_cpu = to_a.first
    def sum = self.class.cast([to_a.sum])
    def +(other) = self.class.cast(to_a.map { _1 + other })
    def *(other) = self.class.cast(to_a.map { _1 * other })
  end

  { UInt8: ["C", 1], SFloat: ["f", 4], DFloat: ["d", 8] }.each do |name, (directive, bytes)|
    type = const_set(name, Class.new(NArray))
    type.const_set(:DIRECTIVE, directive.freeze)
    type.const_set(:ELEMENT_BYTE_SIZE, bytes)
  end
end
