# frozen_string_literal: true

# Run by `rake test:signatures`, in a process of its own: it wraps the public methods, native ones
# too, in checks of sig/. The other tests pass wrong types on purpose, so they cannot run under those.

require "minitest/autorun"
require "rbs"
require "rbs/test"
require_relative "../support/child"
require_relative "../support/helpers"

TestSupport::Child.confine(:fake)
require "cumo_pool"

class SignatureCheck < Minitest::Test
  include TestSupport::Helpers

  def self.public_modules(parent)
    children = parent.constants(false).map { parent.const_get(_1) }.grep(Module)
    [parent, *children.select { _1.name.start_with?("#{parent}::") }.flat_map { public_modules(_1) }]
  end

  MODULES = (public_modules(CumoPool) + public_modules(Cumo::CUDA)).freeze
  LOADER = RBS::EnvironmentLoader.new.tap { _1.add(path: Pathname(File.expand_path("../../sig", __dir__))) }
  TESTER = RBS::Test::Tester.new(env: RBS::Environment.from_loader(LOADER).resolve_type_names)
  NAMES = MODULES.to_h { [_1, TESTER.factory.type_name(_1.name).absolute!] }.freeze
  DECLARED = MODULES.select { TESTER.env.class_decls.key?(NAMES[_1]) }.freeze

  # Taken before the checks add methods of their own. A Struct's class methods are Ruby's.
  UNSIGNED = DECLARED.flat_map do |type|
    instance = type.public_instance_methods(false) - TESTER.builder.build_instance(NAMES[type]).methods.keys
    singleton = type < Struct ? [] : type.singleton_methods - Object.singleton_methods
    singleton -= TESTER.builder.build_singleton(NAMES[type]).methods.keys
    instance.map { "#{type}##{_1}" } + singleton.map { "#{type}.#{_1}" }
  end.freeze
  DECLARED.each { TESTER.install!(_1, sample_size: 100, unchecked_classes: []) }

  def test_everything_public_has_a_signature
    assert_empty (MODULES - DECLARED).map(&:name) + UNSIGNED
  end

  def test_a_call_against_the_signature_is_caught
    assert_raises(RBS::Test::Tester::TypeError) { CumoPool.remove_out_of_memory_handler(:symbol) }
  end

  def test_the_default_pool
    [1 << 30, "1GiB", nil].each { CumoPool.limit = CumoPool.garbage_limit = _1 }
    %i[limit garbage_limit trim attached? stats reset_peaks summary snapshot].each { CumoPool.public_send(_1) }
    %i[disable enable enabled? free_all_blocks].each { memory_pool.public_send(_1) }
    assert_equal [:cuda, 4], [CumoPool.backend, counters.size]
  end

  def test_buffers_and_streams
    streams = CumoPool::StreamPool.new(2)
    buffer = CumoPool.allocate(8, stream: streams.next, zero: true)
    buffer.write("data", 1)
    buffer.zero(0, 1)
    buffer.copy_from(buffer, offset: 6, source_offset: 1, length: 2)
    buffer.record(streams.main)
    buffer.wait(streams[1].handle)
    buffer.use_on(streams[1])
    buffer.resize(16)
    assert_equal "data", buffer.read(1, 4)
    %i[address size kind pitch inspect wait free freed?].each { buffer.public_send(_1) }
    %i[handle device synchronize inspect closed?].each { streams.main.public_send(_1) }
    %i[size synchronize close].each { streams.public_send(_1) }
  end

  def test_pools_and_allocators
    allocator = CumoPool::Allocator
    pool = CumoPool::Pool.new(kind: :managed, device: 0, initial_size: KIB, limit: "64MiB")
    small = allocator.bucketizer(min: 0, max: KIB, step: 512) { |min, max| allocator.fixed(pool, min:, max:, keep: 2) }
    large = allocator.fallback(allocator.tree(pool, max_bytes: MIB, threshold: 0.5), allocator.direct(:managed))
    counted = allocator.stats(allocator.segregator(KIB, small:, large:), name: "all")
    buffers = [counted.allocate_pitched(100, 100), CumoPool.with_allocator(counted) { CumoPool.allocate(8) }]
    assert(buffers.all? { counted.owns?(_1) })
    buffers.each(&:free)
    %i[name stats inspect free_all_blocks].each { counted.public_send(_1) }
    %i[kind stats inspect close closed?].each { pool.public_send(_1) }
  end

  def test_scopes_and_limits
    assert_equal 8, CumoPool.with_limit("1MiB") { CumoPool.allocate(8) }.size
    assert_equal 8, CumoPool.scope(keep: [], state: []) { CumoPool.keep(CumoPool.allocate(8)) }.size
  end

  def test_observing
    assert CumoPool.remove_out_of_memory_handler(CumoPool.on_out_of_memory { nil })
    profile = CumoPool.profile { CumoPool.allocate(KIB) }
    %i[to_h to_s inspect seconds verdict growing].each { profile.public_send(_1) }
    CumoPool.measure { CumoPool.holders }
    assert(CumoPool.fits? { CumoPool.measure(peak: true) { CumoPool.allocate(8) }.peak_bytes })
    Dir.mktmpdir { |folder| CumoPool.trace(File.join(folder, "trace.csv")) { CumoPool.allocate(KIB).free } }
  end
end
