// A preload that measures what stock Cumo takes from the CUDA runtime, and holds it to
// BENCH_LIMIT_BYTES. Cumo keeps no peak, and its total_bytes walks every block, so polling that
// would slow it. This runs only when Cumo's pool grows or shrinks.
#include "meter.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <unordered_map>

namespace {

constexpr int kSuccess = 0, kOutOfMemory = 2;

std::mutex lock;
uint64_t live_bytes, peak_bytes, calls;

// Never destroyed: Cumo frees its segments from a static destructor.
std::unordered_map<void*, size_t>& sizes() {
  static auto* sizes = new std::unordered_map<void*, size_t>;
  return *sizes;
}

uint64_t limit_bytes() {
  static const char* text = std::getenv("BENCH_LIMIT_BYTES");
  return text ? std::strtoull(text, nullptr, 10) : 0;
}

// The next preload's version of a function, or else the runtime's.
template <typename Function>
Function* next(const char* name) {
  if (void* function = dlsym(RTLD_NEXT, name)) return reinterpret_cast<Function*>(function);
  std::fprintf(stderr, "bench meter: no loaded library exports %s\n", name);
  std::abort();
}

}  // namespace

extern "C" int cudaMallocManaged(void** segment, size_t size, unsigned flags) {
  static auto* real = next<int(void**, size_t, unsigned)>("cudaMallocManaged");
  std::lock_guard<std::mutex> guard(lock);
  if (size > limit_bytes() - live_bytes) return kOutOfMemory;
  const int status = real(segment, size, flags);
  calls++;
  if (status == kSuccess && *segment) {
    sizes()[*segment] = size;
    live_bytes += size;
    peak_bytes = std::max(peak_bytes, live_bytes);
  }
  return status;
}

extern "C" int cudaFree(void* segment) {
  static auto* real = next<int(void*)>("cudaFree");
  std::lock_guard<std::mutex> guard(lock);
  const int status = real(segment);
  calls++;
  const auto found = sizes().find(segment);
  if (status == kSuccess && found != sizes().end()) {
    live_bytes -= found->second;
    sizes().erase(found);
  }
  return status;
}

uint64_t meter_peak_bytes() {
  std::lock_guard<std::mutex> guard(lock);
  return peak_bytes;
}

uint64_t meter_calls() {
  std::lock_guard<std::mutex> guard(lock);
  return calls;
}

void meter_reset() {
  std::lock_guard<std::mutex> guard(lock);
  peak_bytes = live_bytes;
  calls = 0;
}
