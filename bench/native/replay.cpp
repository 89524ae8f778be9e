// The one replay loop that every pool is timed in. It is a library, called from lib/replay_host.rb,
// because Cumo's pool loads only into a Ruby process; all pools get that same host.
//
// Each entry point returns JSON, or a message after a "!".
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <fstream>
#include <iterator>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "peer.h"

namespace {

// The slowest pool takes over a second a pass, and three passes are the fewest with a median.
constexpr size_t kMinWarmPasses = 3;
// Short loads repeat for this long, so that a timer tick or an interrupt is not the median.
constexpr double kWarmSeconds = 0.1;
// A pass before this one may still grow a thread's arena.
constexpr int kThreadWarmUpPasses = 3;
// Many scheduler time slices, and many passes even for a pool with one contended lock.
constexpr std::chrono::milliseconds kThreadWindow{300};
constexpr unsigned kStreamNonBlocking = 1;

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

// The record that lib/load.rb writes.
struct Step {
  uint64_t size;
  uint32_t slot;
  uint32_t frees;
};

struct Load {
  std::vector<Step> steps;
  size_t slots = 0;

  explicit Load(const char* path) {
    std::ifstream file(path, std::ios::binary);
    for (Step step; file.read(reinterpret_cast<char*>(&step), sizeof step);) {
      steps.push_back(step);
      slots = std::max<size_t>(slots, step.slot + 1);
    }
    if (steps.empty()) throw std::runtime_error(std::string("no steps in ") + path);
  }

  size_t pairs() const { return steps.size() / 2; }
};

class Library {
 public:
  // Global, so that a preload which looks for the CUDA runtime finds the one a peer brought in.
  explicit Library(const char* path) : handle_(dlopen(path, RTLD_NOW | RTLD_GLOBAL)) {
    if (!handle_) throw std::runtime_error(dlerror());
  }

  template <typename Function>
  Function* find(const char* name) const {
    void* function = dlsym(handle_, name);
    if (!function) throw std::runtime_error(std::string("missing symbol ") + name);
    return reinterpret_cast<Function*>(function);
  }

 private:
  void* handle_;
};

// The driver is opened by name, so the harness builds with no CUDA toolkit.
template <typename... Arguments>
void cuda(const char* name, Arguments... arguments) {
  static const Library driver("libcuda.so.1");
  const int status = driver.find<int(Arguments...)>(name)(arguments...);
  if (status != 0) throw std::runtime_error(std::string(name) + " failed with error " + std::to_string(status));
}

// Cumo has made a context of its own by now; the other pools get the primary one.
void* bind_context() {
  void* context = nullptr;
  cuda("cuInit", 0u);
  cuda("cuCtxGetCurrent", &context);
  if (context) return context;
  int device = 0;
  cuda("cuDeviceGet", &device, 0);
  cuda("cuDevicePrimaryCtxRetain", &context, device);
  cuda("cuCtxSetCurrent", context);
  return context;
}

struct Peer {
  void* context = bind_context();
  Library library;
  uint64_t limit;
  decltype(peer_allocate)* allocate = library.find<decltype(peer_allocate)>("peer_allocate");
  decltype(peer_free)* free = library.find<decltype(peer_free)>("peer_free");

  Peer(const char* path, uint64_t limit) : library(path), limit(limit) {}

  [[noreturn]] void fail() const { throw std::runtime_error(library.find<decltype(peer_error)>("peer_error")()); }

  void reset() const {
    cuda("cuCtxSynchronize");
    if (!library.find<decltype(peer_reset)>("peer_reset")(limit)) fail();
    cuda("cuCtxSynchronize");
  }

  PeerCounters counters() const {
    PeerCounters counters{};
    library.find<decltype(peer_counters)>("peer_counters")(&counters);
    return counters;
  }
};

const Peer* peer;

void replay(const Load& load, std::vector<void*>& blocks, void* stream) {
  const auto allocate = peer->allocate;
  const auto free = peer->free;
  for (const Step& step : load.steps) {
    void*& block = blocks[step.slot];
    const bool done = step.frees ? free(block, step.size, stream) : (block = allocate(step.size, stream)) != nullptr;
    if (!done) peer->fail();
  }
}

// The wait is not timed: it only keeps one pass's queued work out of the next.
double nanoseconds_per_pair(const Load& load, std::vector<void*>& blocks) {
  const auto start = Clock::now();
  replay(load, blocks, nullptr);
  const double seconds = seconds_since(start);
  cuda("cuCtxSynchronize");
  return seconds * 1e9 / load.pairs();
}

// One more pass, untimed: a pool that hands out the same bytes twice has no time worth printing.
void check_for_overlap(const Load& load, std::vector<void*>& blocks) {
  std::map<uintptr_t, uintptr_t> ends;
  for (const Step& step : load.steps) {
    void*& block = blocks[step.slot];
    if (step.frees) {
      ends.erase(reinterpret_cast<uintptr_t>(block));
      if (!peer->free(block, step.size, nullptr)) peer->fail();
      continue;
    }
    if (!(block = peer->allocate(step.size, nullptr))) peer->fail();
    const auto start = reinterpret_cast<uintptr_t>(block), end = start + step.size;
    const auto after = ends.lower_bound(end);
    if (after != ends.begin() && std::prev(after)->second > start) throw std::runtime_error("two live blocks overlap");
    ends[start] = end;
  }
}

// The first pass, on an empty pool, is the cold one. Every later pass counts as warm.
std::string measure(const Load& load) {
  std::vector<void*> blocks(load.slots);
  peer->reset();
  const double cold = nanoseconds_per_pair(load, blocks);
  const PeerCounters after_cold = peer->counters();

  std::vector<double> warm;
  PeerCounters latest = after_cold;
  size_t last_calling_pass = 1;
  for (const auto start = Clock::now(); warm.size() < kMinWarmPasses || seconds_since(start) < kWarmSeconds;) {
    warm.push_back(nanoseconds_per_pair(load, blocks));
    const PeerCounters now = peer->counters();
    if (now.driver_calls != latest.driver_calls) last_calling_pass = warm.size() + 1;
    latest = now;
  }
  check_for_overlap(load, blocks);

  std::sort(warm.begin(), warm.end());
  std::ostringstream json;
  json << "{\"cold_ns\":" << cold << ",\"warm_ns\":" << (warm[(warm.size() - 1) / 2] + warm[warm.size() / 2]) / 2
       << ",\"warm_passes\":" << warm.size() << ",\"reserved_bytes\":" << latest.peak_reserved_bytes;
  if (latest.driver_calls >= 0) {
    json << ",\"cold_calls\":" << after_cold.driver_calls
         << ",\"warm_calls\":" << latest.driver_calls - after_cold.driver_calls
         << ",\"last_calling_pass\":" << last_calling_pass;
  }
  return json.str() + "}";
}

// Threads that each replay the load on a stream of their own, from a common start until told to stop.
class Race {
 public:
  Race(const Load& load, size_t threads) : load_(load), lanes_(threads) {}

  double pairs_per_second() {
    std::vector<std::thread> threads;
    for (Lane& lane : lanes_) threads.emplace_back([this, &lane] { run(lane); });
    while (ready_ < lanes_.size()) std::this_thread::yield();
    const auto start = Clock::now();
    started_ = true;
    std::this_thread::sleep_for(kThreadWindow);
    stopped_ = true;
    for (std::thread& thread : threads) thread.join();

    size_t passes = 0;
    auto finish = start;
    for (const Lane& lane : lanes_) {
      if (!lane.error.empty()) throw std::runtime_error(lane.error);
      passes += lane.passes;
      finish = std::max(finish, lane.finish);
    }
    return passes * load_.pairs() / std::chrono::duration<double>(finish - start).count();
  }

 private:
  struct Lane {
    size_t passes = 0;
    Clock::time_point finish;
    std::string error;
  };

  // The streams last until exit, because some pools remember every handle they were given.
  void run(Lane& lane) {
    bool counted = false;
    try {
      void* stream = nullptr;
      cuda("cuCtxSetCurrent", peer->context);
      cuda("cuStreamCreate", &stream, kStreamNonBlocking);
      std::vector<void*> blocks(load_.slots);
      for (int pass = 0; pass < kThreadWarmUpPasses; pass++) replay(load_, blocks, stream);
      counted = true;
      ready_++;
      while (!started_) std::this_thread::yield();
      size_t passes = 0;
      for (; !stopped_; passes++) replay(load_, blocks, stream);
      lane.finish = Clock::now();
      lane.passes = passes;
    } catch (const std::exception& error) {
      lane.error = error.what();
      if (!counted) ready_++;
    }
  }

  const Load& load_;
  std::vector<Lane> lanes_;
  std::atomic<size_t> ready_{0};
  std::atomic<bool> started_{false}, stopped_{false};
};

template <typename Work>
const char* answer(Work work) {
  static std::string text;
  try {
    text = work();
  } catch (const std::exception& error) {
    text = std::string("!") + error.what();
  }
  return text.c_str();
}

}  // namespace

extern "C" const char* replay_open(const char* path, uint64_t limit) {
  return answer([&] {
    peer = new Peer(path, limit);
    // Each library's one-off start-up belongs to no load's cold time.
    peer->reset();
    void* block = peer->allocate(1, nullptr);
    if (!block || !peer->free(block, 1, nullptr)) peer->fail();
    return std::string("{\"version\":\"") + peer->library.find<decltype(peer_version)>("peer_version")() + "\"}";
  });
}

extern "C" const char* replay_load(const char* path) {
  return answer([&] { return measure(Load(path)); });
}

extern "C" const char* replay_threads(const char* path, uint64_t threads) {
  return answer([&] {
    const Load load(path);
    peer->reset();
    return "{\"pairs_per_second\":" + std::to_string(Race(load, threads).pairs_per_second()) + "}";
  });
}
