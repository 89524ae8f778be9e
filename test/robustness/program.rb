# frozen_string_literal: true

require_relative "../support/helpers"

module Robustness
  # One of each building block over managed memory, so that Cumo may use it too.
  def self.composite(pool)
    blocks = CumoPool::Allocator
    buckets = blocks.bucketizer(min: 1, max: 4 * KIB, step: KIB) { |min, max| blocks.fixed(pool, min:, max:, keep: 4) }
    tree = blocks.tree(pool, max_bytes: MIB, threshold: 0.5)
    large = blocks.fallback(tree, blocks.direct(:managed))
    blocks.stats(blocks.segregator(4 * KIB, small: buckets, large:), name: "composite")
  end

  # A seeded random user of the gem. Each block is filled with one byte, and checked before it is freed.
  # An item is out of the list while it changes, so an interrupt at any point leaves the list true.
  class Program
    Item = Struct.new(:memory, :byte)

    WEIGHTS = { add_buffer: 240, add_array: 160, release: 360, forget: 20, resize: 30, copy: 30, post: 40, collect: 40,
                share: 20, change_stream: 8, change_device: 8, flip: 4, change_limit: 4, trim: 2, look: 4 }.freeze
    ACTIONS = WEIGHTS.flat_map { |action, weight| [action] * weight }.freeze
    # Running out costs several full collections, so a tight limit is rare and lasts until it has done so.
    TIGHT = 16 * MIB
    AMPLE = 512 * MIB
    MOST_ITEMS = 48

    # `operations` counts allocations, fills, checks, frees and changes of a setting, one each.
    attr_reader :operations, :checks

    # Programs with the same mailbox free each other's blocks. Sizes go up to 2**bits, and seldom far beyond.
    # One change of the limit in `calm` makes it tight.
    def initialize(seed, allocators: Program.allocators, mailbox: Thread::Queue.new, bits: 15, calm: 4)
      @random = Random.new(seed)
      @allocators = allocators
      @mailbox = mailbox
      @bits = bits
      @calm = calm
      @items = []
      change_device(0) # out of Cumo's own context, which other threads do not wait for
      @streams = [nil] + Array.new(2) { CumoPool::Stream.new(device: 0) }
      @operations = @checks = 0
    end

    # The first two give memory that Cumo can use.
    def self.allocators
      pool = CumoPool::Pool.new(kind: :managed, device: 0, limit: 4 * MIB)
      [pool, Robustness.composite(pool), CumoPool::Pool.new(kind: :device, device: 0, limit: 4 * MIB),
       CumoPool::Pool.new(kind: :pinned, device: 0), CumoPool::Pool.new(kind: :host)]
    end

    # Ruby reuses native threads, so Cumo's stream may be an earlier program's.
    def run(steps)
      change_device(0)
      steps.times { step }
      change_device(0)
      self
    end

    def finish
      collect until @mailbox.empty?
      release until @items.empty?
      self
    end

    private

    def step
      __send__(@items.size > MOST_ITEMS ? :release : pick(ACTIONS))
    rescue Cumo::CUDA::OutOfMemoryError, Cumo::CUDA::RuntimeError => e
      raise unless e.message.start_with?("out of memory")

      CumoPool.limit = AMPLE
    end

    def pick(list) = list[@random.rand(list.size)]
    def size = 1 + @random.rand(1 << (@random.rand(200).zero? ? @bits + 6 : @random.rand(3..@bits)))
    def take = @items.empty? ? nil : @items.delete_at(@random.rand(@items.size))
    def runtime = Cumo::CUDA::Runtime
    def buffer?(item) = item.memory.is_a?(CumoPool::Buffer)

    def add_buffer
      from = @random.rand(2).zero? ? CumoPool : pick(@allocators)
      zero = @random.rand(8).zero?
      buffer = from.allocate(size, stream: pick(@streams), zero:)
      @operations += 1
      @items << (zero ? Item.new(buffer, 0) : fill(buffer))
    end

    # The fill stays queued, so it meets whoever gets the block too early.
    def add_array
      array = Cumo::UInt8.new(size)
      @random.rand(8).zero? ? CumoPool.with_allocator(pick(@allocators.first(2))) { array.allocate } : array.allocate
      byte = @random.rand(256)
      @operations += 2
      @items << Item.new(array.fill_bytes(byte), byte)
    end

    def fill(buffer)
      byte = @random.rand(256)
      @operations += 1
      Item.new(buffer.write([byte].pack("C") * buffer.size), byte)
    end

    def check(item, length = item.memory.size)
      bytes = buffer?(item) ? item.memory.read(0, length) : item.memory.to_binary.b
      @operations += 1
      @checks += 1
      return if bytes == [item.byte].pack("C") * length

      raise "corrupt: #{item.memory.inspect} should hold #{item.byte}, but holds #{bytes.bytes.uniq.first(8)}"
    end

    def release
      item = take or return
      check(item)
      item.memory.free
      @operations += 1
    end

    def forget = take

    def with_buffer
      item = take or return
      @items << (buffer?(item) ? yield(item) : item)
    end

    def resize
      with_buffer do |item|
        kept = [item.memory.size, new_size = size].min
        item.memory.resize(new_size)
        @operations += 1
        check(item, kept)
        fill(item.memory)
      end
    end

    def copy
      with_buffer do |item|
        @operations += 2
        @items << Item.new(pick(@allocators).allocate(item.memory.size).copy_from(item.memory), item.byte)
        item
      end
    end

    def share
      with_buffer do |item|
        stream = pick(@streams)
        item.memory.record(pick(@streams)).wait(stream).use_on(stream)
        @operations += 3
        item
      end
    end

    # An array's reader waits only for its own context, so whoever leaves one waits first.
    def post
      return if @mailbox.size > MOST_ITEMS

      runtime.cudaDeviceSynchronize
      take&.then { @mailbox << _1 }
    end

    def collect
      @items << @mailbox.pop(true)
    rescue ThreadError
      nil
    end

    def change_device(device = @random.rand(2))
      runtime.cudaDeviceSynchronize
      Cumo::CUDA::Runtime.current_stream = 0
      runtime.cudaSetDevice(device)
    end

    # Replaces a stream, which its blocks outlive, and gives Cumo one of them.
    def change_stream
      change_device(0)
      index = @random.rand(1..2)
      old = @streams[index]
      @streams[index] = CumoPool::Stream.new(device: 0)
      old.close if @random.rand(2).zero?
      Cumo::CUDA::Runtime.current_stream = pick(@streams)&.handle || 0
      @operations += 1
    end

    def flip
      @random.rand(8).zero? ? Cumo::CUDA::MemoryPool.disable : Cumo::CUDA::MemoryPool.enable
      @operations += 1
    end

    def change_limit
      CumoPool.limit = @random.rand(@calm).zero? ? TIGHT : AMPLE - @random.rand(AMPLE / 2)
      @operations += 1
    end

    def trim
      pick([Cumo::CUDA::MemoryPool, *@allocators]).free_all_blocks
      @operations += 1
    end

    def look
      stats = CumoPool.stats
      raise "counters disagree: #{stats}" if stats[:used_bytes] + stats[:free_bytes] > stats[:reserved_bytes]
    end
  end
end
