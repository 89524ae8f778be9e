# frozen_string_literal: true

require "fiddle"

module Robustness
  # The C API by position, as a compiled extension sees it. Fiddle releases the GVL for each call, so
  # threads that use this run in the gem at the same time.
  class CTable
    DEFAULT = 1
    DEVICE = 1
    WORD = Fiddle::TYPE_UINTPTR_T
    # The arity of each function, in the table's order.
    FUNCTIONS = { start: 5, finalize: 1, malloc: 2, calloc: 3, realloc: 3, free: 2, allocate: 3, deallocate: 3,
                  find_block: 4, next_stream: 2, stream_at: 3, main_stream: 2, last_status: 0, last_error: 0 }.freeze

    def initialize
      addresses = Fiddle::Pointer.new(CumoPool.send(:c_api, 1))[8, 8 * FUNCTIONS.size].unpack("Q*")
      @functions = FUNCTIONS.zip(addresses).to_h do |(name, arity), address|
        [name, Fiddle::Function.new(address, [WORD] * arity, WORD)]
      end
    end

    # Raises what Ruby's own methods would.
    def call(name, *arguments)
      result = @functions.fetch(name).call(*arguments)
      status = @functions[:last_status].call & 0xFFFF_FFFF
      return result if status.zero?

      error = { 1 => Cumo::CUDA::OutOfMemoryError, 7 => Cumo::CUDA::RuntimeError }.fetch(status, ArgumentError)
      raise error, Fiddle::Pointer.new(@functions[:last_error].call).to_s
    end

    def start(kind, initial_size, max_size, streams)
      cell = Fiddle::Pointer.malloc(8, Fiddle::RUBY_FREE)
      call(:start, kind, initial_size, max_size, streams, cell.to_i)
      cell[0, 8].unpack1("Q")
    end

    # Fills, resizes and checks blocks of the default pool from the host. Returns how many it checked.
    def churn(seed, steps)
      random = Random.new(seed)
      blocks = []
      steps.times do
        bytes = random.bytes(1 + random.rand(3000))
        blocks << [call(:calloc, DEFAULT, bytes.size, 1).tap { Fiddle::Pointer.new(_1)[0, bytes.size] = bytes }, bytes]
        retire(*blocks.delete_at(random.rand(blocks.size))) if blocks.size > 20
      end
      blocks.each { retire(*_1) }
      steps
    end

    private

    def retire(address, bytes)
      address = call(:realloc, DEFAULT, address, 2 * bytes.size)
      raise "corrupt: #{bytes.size} bytes at #{address}" unless Fiddle::Pointer.new(address)[0, bytes.size] == bytes

      call(:free, DEFAULT, address)
    end
  end
end
