# frozen_string_literal: true

module Bench
  # One kind of Cumo call at one size. Its work runs with an Operands as `self`.
  Call = Struct.new(:name, :group, :rows, :columns, :work) do
    def shape = "#{rows}x#{columns}"

    def bytes = rows * columns * 4

    def id = "#{name}@#{shape}"
  end

  # The calls that rake bench:calls times.
  module Calls
    SHAPES = [[8, 8], [64, 64], [512, 512]].freeze
    # With 8x8, these are results of 64, 256 and 512 B.
    SMALL_READ_SHAPES = [[4, 4], [8, 16]].freeze
    # `each` waits for the card at every element, which would take a second at the largest shape.
    EACH_SHAPES = [[8, 8], [32, 32], [64, 64]].freeze

    KINDS = {
      "arithmetic" => {
        "add" => proc { a + b }, "add-in-place" => proc { target.inplace + a }, "scale" => proc { a * 2 },
        "divide" => proc { a / 3 }, "power" => proc { a**2 }, "negate" => proc { -a }, "abs" => proc { a.abs },
        "exp" => proc { Cumo::NMath.exp(a) }, "clip" => proc { a.clip(1, 3) }, "broadcast" => proc { a + row },
        "maximum" => proc { Cumo::SFloat.maximum(a, b) }, "integer-divide" => proc { integers / 3 },
        "dot" => proc { a.dot(b) }
      },
      "reductions" => {
        "sum" => proc { a.sum }, "sum-rows" => proc { a.sum(axis: 1) }, "mean-columns" => proc { a.mean(axis: 0) },
        "max" => proc { a.max }, "max-index" => proc { a.max_index(axis: 1) }, "stddev" => proc { a.stddev },
        "mulsum" => proc { a.mulsum(b) }, "cumsum" => proc { a.cumsum }, "minmax" => proc { a.minmax },
        "sort" => proc { a.sort(axis: 1) }, "median" => proc { a.median }, "bincount" => proc { integers.bincount }
      },
      "masks" => {
        "compare" => proc { a.gt(2) }, "any" => proc { a.gt(2).any? }, "all" => proc { a.ge(0).all? },
        "equal" => proc { a == b }, "count" => proc { a.gt(2).count_true.extract_cpu },
        "count-on-host" => proc { a.gt(2).count_true_cpu }, "and" => proc { a.gt(1) & a.lt(4) },
        "isnan" => proc { a.isnan }, "where" => proc { a.gt(2).where }, "select" => proc { a[a.gt(2)].dup },
        "masked-store" => proc { target[a.gt(2)] = 0 }
      },
      "indexing" => {
        "slice" => proc { a[1.., 1..].dup }, "column" => proc { a[true, 1].dup },
        "gather" => proc { a[order, true].dup }, "gather-by-list" => proc { a[[2, 0, 1], true].dup },
        "scatter" => proc { target[order, true] = a }, "store-row" => proc { target[1, true] = row },
        "transpose" => proc { a.transpose.dup }, "reshape" => proc { a.reshape(a.size) },
        "flatten-transpose" => proc { a.transpose.flatten.dup },
        "diagonal" => proc { a.diagonal.dup }, "concatenate" => proc { a.concatenate(b) }
      },
      "casts" => {
        "to-double" => proc { a.cast_to(Cumo::DFloat) }, "to-integer" => proc { a.cast_to(Cumo::Int32) },
        "mask-to-float" => proc { a.gt(2).cast_to(Cumo::SFloat) }, "dup" => proc { a.dup },
        "zeros" => proc { a.new_zeros }, "seq" => proc { a.new_narray.seq }, "rand" => proc { a.new_narray.rand }
      },
      "reads" => {
        "to_a" => proc { (a * 2).to_a }, "each" => proc { (a * 2).each(&:itself) },
        "inspect" => proc { (a * 2).inspect }, "to_binary" => proc { (a * 2).to_binary }
      },
      "other-reads" => {
        "sum-to_f" => proc { a.sum.to_f }, "max-extract" => proc { a.max.extract_cpu },
        "element" => proc { a[1, 1].extract_cpu }, "input-to_a" => proc { a.to_a },
        "row-sums-to_a" => proc { a.sum(axis: 1).to_a }, "marshal" => proc { Marshal.dump(a * 2) }
      },
      "writes" => {
        "from_binary" => proc { Cumo::SFloat.from_binary(binary, a.shape) + a },
        "store_binary" => proc { target.store_binary(binary).then { target + a } },
        "from-list" => proc { Cumo::SFloat.cast(list) + row }, "set-element" => proc { a[1, 1] = 3 },
        "fill" => proc { target.fill(1) }
      }
    }.freeze

    def self.all
      KINDS.flat_map do |group, kinds|
        kinds.flat_map { |name, work| shapes(name, group).map { |shape| Call.new(name, group, *shape, work) } }
      end
    end

    def self.shapes(name, group)
      [*(name == "each" ? EACH_SHAPES : SHAPES),
       *(SMALL_READ_SHAPES if group == "reads" || name == "flatten-transpose")].sort
    end
  end

  # What a call works on. Each is made when first used, so a call that runs alone has nothing else beside it.
  class Operands
    def initialize(rows, columns)
      @rows = rows
      @columns = columns
    end

    def a = @a ||= Cumo::SFloat.new(@rows, @columns).rand(5)
    def b = @b ||= a.dup
    def target = @target ||= a.dup
    def row = @row ||= a[0, true].dup
    def integers = @integers ||= int32((0..15).to_a, a.size / 16)
    def order = @order ||= int32((0...@rows).to_a.reverse)
    def list = @list ||= Array.new(@columns, 1.5)
    def binary = @binary ||= [1.5].pack("f") * a.size

    private

    def int32(values, times = 1) = Cumo::Int32.from_binary(values.pack("l*") * times)
  end
end
