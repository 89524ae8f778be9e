# frozen_string_literal: true

require_relative "cumo.so"

# The stand-in's arrays have one dimension and do their arithmetic on the host. What they share
# with Cumo's is spelled the same. Their own are #address, #fill_bytes (queued on the current
# stream), #allocate_unreported, #index_view, #search, #check_flag, #list and #tally, and so is Cumo::StandIn:
#
#   own_pool_enabled?, own_used_bytes, own_free_bytes   the pool that the gem displaces
#   solve                                               newest: takes cuSOLVER's lasting blocks
module Cumo
  unless const_defined?(:VERSION)
    VERSION = "0.14.1"
    require_relative "newest"
  end

  class NArray
    def self.from_binary(bytes) = fill_new(new(bytes.bytesize / self::ELEMENT_BYTE_SIZE), bytes)
    def self.zeros(size) = new(size).allocate.fill_bytes(0)

    def self.cast(values)
      bytes = Array(values).pack("#{self::DIRECTIVE}*")
      values.is_a?(Array) ? from_binary(bytes) : new(1).send(:defer, bytes)
    end

    def initialize(size) = measure(size, size * self.class::ELEMENT_BYTE_SIZE)
    def initialize_copy(other) = measure(other.size, other.byte_size).store(other)
    def shape = [size]
    def allocate_unreported = reserve(false)
    def store(other) = other.is_a?(Array) ? store_bytes(other) : store_binary(other.to_binary)
    def view = slice_bytes(0, size, byte_size)
    def inplace = view.tap { _1.instance_variable_set(:@inplace, true) }
    # Like a flattened transpose, it owns eight bytes an element.
    def index_view = view.send(:own_indices)
    def marshal_dump = to_binary
    # For UInt8 alone, as is #store of an Array.
    def each(&) = each_byte(&)

    # Only Cumo 0.5.9 borrows the String.
    def marshal_load(data)
      measure(data.bytesize / self.class::ELEMENT_BYTE_SIZE, data.bytesize)
      VERSION == "0.5.9" ? borrow(data) : store_binary(data)
    end

    # A view of a Range of the elements, or of one.
    def [](index)
      chosen = Array(Array(0...size)[index])
      width = self.class::ELEMENT_BYTE_SIZE
      slice_bytes(chosen.first * width, chosen.size, chosen.size * width)
    end

    def []=(index, value)
      self[index].fill(value)
    end

    def concatenate(other) = self.class.from_binary(to_binary + other.to_binary)
    def fill(value) = store_binary([value].pack(self.class::DIRECTIVE) * size)
    def seq = store_binary(size.times.to_a.pack("#{self.class::DIRECTIVE}*"))
    def to_a = to_binary.unpack("#{self.class::DIRECTIVE}*")
    def extract_cpu = to_a.first
    def sum = self.class.cast([to_a.sum])
    def +(other) = combine(:+, other)
    def -(other) = combine(:-, other)
    def *(other) = combine(:*, other)

    private

    def combine(operator, other)
      others = other.is_a?(NArray) ? other.to_a : [other]
      values = to_a.zip(others.cycle).map { _1.inject(operator) }
      @inplace ? store_binary(values.pack("#{self.class::DIRECTIVE}*")) : self.class.cast(values)
    end
  end

  # The newest's two-byte floats are whole numbers here, and a bit takes a byte.
  halves = VERSION == "0.5.9" ? {} : { HFloat: ["s", 2], BFloat: ["s", 2] }
  types = { Bit: ["C", 1], UInt8: ["C", 1], UInt64: ["Q", 8], SFloat: ["f", 4], DFloat: ["d", 8], **halves }
  types.each do |name, (directive, bytes)|
    type = const_set(name, Class.new(NArray))
    type.define_method(:allocate, NArray.instance_method(:allocate)) # each of Cumo's classes has its own
    type.define_method(:inspect, NArray.instance_method(:inspect))
    type.const_set(:DIRECTIVE, directive.freeze)
    type.const_set(:ELEMENT_BYTE_SIZE, bytes)
  end
end
