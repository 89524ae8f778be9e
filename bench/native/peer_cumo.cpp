// The installed Cumo's own pool. The symbols below come from the Ruby process that hosts the
// harness: from Ruby itself, from Cumo, and from the preloaded meter. Cumo reports a failure by
// raising, which ends that process with Cumo's message.
#include "meter.h"
#include "peer.h"

extern "C" {
char* cumo_cuda_runtime_malloc(size_t size);
void cumo_cuda_runtime_free(char* block);
uintptr_t rb_eval_string(const char* code);
char* rb_string_value_cstr(volatile uintptr_t* string);
}

// The meter enforces the limit.
bool peer_reset(uint64_t) {
  rb_eval_string("Cumo::CUDA::MemoryPool.free_all_blocks");
  meter_reset();
  return true;
}

void* peer_allocate(size_t size, void*) { return cumo_cuda_runtime_malloc(size); }

bool peer_free(void* block, size_t, void*) {
  cumo_cuda_runtime_free(static_cast<char*>(block));
  return true;
}

void peer_counters(PeerCounters* counters) { *counters = {meter_peak_bytes(), static_cast<int64_t>(meter_calls())}; }

const char* peer_error() { return "Cumo returned a null pointer"; }

const char* peer_version() {
  volatile uintptr_t version = rb_eval_string("Cumo::VERSION");
  return rb_string_value_cstr(&version);
}
