// cudaMallocAsync, with the release threshold at its maximum so that the pool keeps what it gets.
#include <cuda_runtime_api.h>

#include <stdexcept>

#include "peer_errors.h"

namespace {

cudaMemPool_t pool;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

}  // namespace

bool peer_reset(uint64_t limit) {
  return succeeds([&] {
    if (pool) {
      check(cudaMemPoolTrimTo(pool, 0));
      check(cudaMemPoolDestroy(pool));
    }
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = 0;
    properties.maxSize = limit;
    check(cudaMemPoolCreate(&pool, &properties));
    uint64_t keep_everything = UINT64_MAX;
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_everything));
    check(cudaDeviceSetMemPool(0, pool));
  });
}

void* peer_allocate(size_t size, void* stream) {
  void* block = nullptr;
  return succeeds([&] { check(cudaMallocAsync(&block, size, static_cast<cudaStream_t>(stream))); }) ? block : nullptr;
}

bool peer_free(void* block, size_t, void* stream) {
  return succeeds([&] { check(cudaFreeAsync(block, static_cast<cudaStream_t>(stream))); });
}

void peer_counters(PeerCounters* counters) {
  // This pool is inside the driver, which does not say how often it grows.
  *counters = {0, -1};
  cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemHigh, &counters->peak_reserved_bytes);
}

const char* peer_version() {
  static const std::string version =
      "CUDA " + std::to_string(CUDART_VERSION / 1000) + "." + std::to_string(CUDART_VERSION % 1000 / 10);
  return version.c_str();
}
