// PyTorch's caching allocator, by its cheapest entry points: no tensor and no DataPtr.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <torch/headeronly/version.h>

#include "peer_errors.h"

namespace caching = c10::cuda::CUDACachingAllocator;

bool peer_reset(uint64_t limit) {
  return succeeds([&] {
    caching::init(c10::cuda::device_count_ensure_non_zero());
    caching::emptyCache();
    size_t free_bytes = 0, total_bytes = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
    if (limit < total_bytes) caching::setMemoryFraction(static_cast<double>(limit) / total_bytes, 0);
    caching::resetAccumulatedStats(0);
    caching::resetPeakStats(0);
  });
}

void* peer_allocate(size_t size, void* stream) {
  void* block = nullptr;
  succeeds([&] { block = caching::raw_alloc_with_stream(size, static_cast<cudaStream_t>(stream)); });
  return block;
}

bool peer_free(void* block, size_t, void*) {
  return succeeds([&] { caching::raw_delete(block); });
}

void peer_counters(PeerCounters* counters) {
  const auto stats = caching::getDeviceStats(0);
  const auto all = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  counters->peak_reserved_bytes = stats.reserved_bytes[all].peak;
  counters->driver_calls = stats.num_device_alloc + stats.num_device_free;
}

const char* peer_version() { return TORCH_VERSION; }
