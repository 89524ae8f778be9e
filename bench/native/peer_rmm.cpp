// RMM's pool over cudaMalloc, starting empty like the others.
#include <algorithm>
#include <optional>
#include <rmm/error.hpp>
#include <rmm/mr/callback_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#include <rmm/version_config.hpp>

#include "peer_errors.h"

namespace {

// The pool calls its upstream under its own lock, which also guards these.
uint64_t limit_bytes, reserved_bytes;
PeerCounters totals;

// Never destroyed at exit, when the driver may be gone.
rmm::mr::pool_memory_resource* pool;

// The limit lives here because `maximum_pool_size` would change how the pool grows: it would take
// half of the limit at once, and lose on memory for no fault of its own.
void* grow(size_t size, cuda::stream_ref stream, void*) {
  if (size > limit_bytes - reserved_bytes) throw rmm::out_of_memory("over the benchmark's limit");
  void* segment = rmm::mr::cuda_memory_resource{}.allocate(stream, size);
  reserved_bytes += size;
  totals.peak_reserved_bytes = std::max(totals.peak_reserved_bytes, reserved_bytes);
  totals.driver_calls++;
  return segment;
}

void shrink(void* segment, size_t size, cuda::stream_ref stream, void*) {
  rmm::mr::cuda_memory_resource{}.deallocate(stream, segment, size);
  reserved_bytes -= size;
  totals.driver_calls++;
}

cuda::stream_ref on(void* stream) { return cuda::stream_ref{static_cast<cudaStream_t>(stream)}; }

}  // namespace

bool peer_reset(uint64_t limit) {
  return succeeds([&] {
    delete pool;
    pool = nullptr;
    limit_bytes = limit;
    totals = {};
    pool = new rmm::mr::pool_memory_resource(rmm::mr::callback_memory_resource{grow, shrink}, 0);
  });
}

void* peer_allocate(size_t size, void* stream) {
  void* block = nullptr;
  succeeds([&] { block = pool->allocate(on(stream), size, rmm::CUDA_ALLOCATION_ALIGNMENT); });
  return block;
}

bool peer_free(void* block, size_t size, void* stream) {
  pool->deallocate(on(stream), block, size, rmm::CUDA_ALLOCATION_ALIGNMENT);
  return true;
}

void peer_counters(PeerCounters* counters) { *counters = totals; }

const char* peer_version() {
  static const std::string version = std::to_string(RMM_VERSION_MAJOR) + "." + std::to_string(RMM_VERSION_MINOR);
  return version.c_str();
}
