# frozen_string_literal: true

# The objects that keep an array natively. Each maker takes the array, and its closure sees nothing else.
module NativeHolders
  module_function

  def enumerator(held) = held.to_enum(:tap)
  def generator(held) = Enumerator.new { _1 << held }
  def chain(held) = [held].each + []
  def lazy(held) = [held].lazy.map(&:itself)
  def lazy_block(held) = (0..).lazy.select(&:even?).map { held }
  def bound_method(held) = held.method(:size)
  def queue(held) = Queue.new << held
  def sized_queue(held) = SizedQueue.new(2) << held
  def finished_thread(held) = Thread.new { held }.join
  def sleeping_thread(held) = Thread.new { sleep && held }.tap { Thread.pass until _1.stop? }
  def thread_local(held) = Thread.new { nil }.join.tap { _1[:held] = held }
  def fiber(held) = Fiber.new { Fiber.yield && held }.tap(&:resume)

  KINDS = singleton_methods.sort.freeze
end
