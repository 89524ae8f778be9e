# frozen_string_literal: true

# Bytes that go in and out of Cumo's arrays, on the stand-in and on a card alike.
module TransferChecks
  def test_bytes_survive_the_round_trip_at_any_size_and_offset
    in_child(<<~RUBY, cumo: true)
      random = Random.new(1)
      [1, 511, 512, 513, 4097, 800_001, (3 * MIB) + 5].each do |size|
        bytes = random.bytes(size)
        array = Cumo::UInt8.from_binary(bytes.dup)
        assert_equal [Encoding::US_ASCII, true], [array.to_binary.encoding, array.to_binary.b == bytes], size
        assert array[(size / 3)..].to_binary.b == bytes[(size / 3)..], "a view of \#{size}"
        array.store_binary(bytes.reverse)
        assert array.to_binary.b == bytes.reverse, "stored over \#{size}"
      end
    RUBY
  end

  def test_a_transfer_keeps_its_place_among_kernels_and_spares_its_neighbours
    in_child(<<~RUBY, cumo: true)
      before, array, after = Array.new(3) { Cumo::UInt8.new(4096).fill(7) }
      20.times do |step|
        array.store_binary(step.chr * 4096)
        assert_equal [step + 1], (array + 1).to_binary.bytes.uniq
      end
      assert_equal [7], (before.to_binary + after.to_binary).bytes.uniq
    RUBY
  end
end
