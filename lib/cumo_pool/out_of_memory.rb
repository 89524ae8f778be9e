# frozen_string_literal: true

# The application's last chance to make room.
module CumoPool
  # One Ractor's handlers.
  class OutOfMemoryHandlers
    KEY = :cumo_pool_out_of_memory_handlers

    # A thread or a scheduled fiber that runs out while another is in the handlers waits for the room that
    # they make. The wait is bounded, because a handler may in turn be waiting for it.
    NAPS = 200
    NAP_SECONDS = 0.005

    def self.current
      Ractor.current[KEY] ||= new
    end

    # The extension calls this. It returns whether the request deserves one more try.
    def self.call(bytes)
      handlers = Ractor.current[KEY]
      handlers ? handlers.call(bytes) : false
    end

    def initialize
      @handlers = []
      @lock = Mutex.new
      @thread = nil
    end

    def add(handler)
      @handlers << handler
      handler
    end

    def remove(handler)
      !@handlers.delete(handler).nil?
    end

    def call(bytes)
      return false if @handlers.empty? || inside_handler?

      begin
        @lock.try_lock ? run(bytes) : wait
      ensure
        @lock.unlock if @lock.owned?
      end
      true
    end

    private

    # Without a scheduler, another fiber of the handler's thread runs only if the handler resumed it.
    def inside_handler? = @lock.owned? || (@lock.locked? && @thread == Thread.current && !Fiber.current_scheduler)

    def run(bytes)
      @thread = Thread.current
      @handlers.dup.each { |handler| handler.arity.zero? ? handler.call : handler.call(bytes) }
    ensure
      @thread = nil
    end

    def wait
      NAPS.times { @lock.locked? ? sleep(NAP_SECONDS) : break }
    end
  end
  private_constant :OutOfMemoryHandlers

  class << self
    # Has the block called, with the bytes asked for, when a request of this Ractor still does not fit
    # after a full collection. Another collection and the last try follow. Returns the block.
    def on_out_of_memory(&handler)
      raise ArgumentError, "CumoPool.on_out_of_memory needs a block" unless handler

      OutOfMemoryHandlers.current.add(handler)
    end

    # Takes what on_out_of_memory returned, and says whether it was still registered.
    def remove_out_of_memory_handler(handler) = OutOfMemoryHandlers.current.remove(handler)
  end
end
