// What the replay harness needs from a pool. Each peer is a shared library that exports these
// functions, so every pool pays the same indirect call and none is inlined into the loop.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

struct PeerCounters {
  uint64_t peak_reserved_bytes;
  // Calls that took memory from the driver or gave it back; negative where they cannot be seen.
  int64_t driver_calls;
};

// Starts an empty pool that may reserve `limit` bytes, with its counters at zero. No block is live.
bool peer_reset(uint64_t limit);
// Null on failure.
void* peer_allocate(size_t size, void* stream);
bool peer_free(void* block, size_t size, void* stream);
void peer_counters(PeerCounters* counters);
// Why this thread's last call failed.
const char* peer_error();
const char* peer_version();
}
