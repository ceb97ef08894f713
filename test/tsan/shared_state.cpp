// Threads use what a process shares, as Workers do: arenas, address indexes, mappings and the copying thread.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cassert>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "native/net/crc32.h"
#include "native/copy/second_core.h"
#include "native/shm/segments.h"

using namespace soft_rdma;

namespace {

using Random = std::mt19937;
using Seconds = std::chrono::duration<double>;

// Calls `step` over and over on each of some threads.
template <typename Step>
void stress(const char* name, unsigned threads, Seconds duration, Step step) {
  const auto end = std::chrono::steady_clock::now() + duration;
  std::atomic<size_t> steps = 0;
  std::vector<std::thread> running;
  for (unsigned thread = 0; thread < threads; thread++) {
    running.emplace_back([&, thread] {
      Random random(thread);
      size_t count = 0;
      do {
        step(thread, random);
        count++;
      } while (std::chrono::steady_clock::now() < end);
      steps += count;
    });
  }
  for (std::thread& thread : running) thread.join();
  std::printf("%s: %zu steps, %u at a time\n", name, steps.load(), threads);
}

// Each place has its own lock, so that handing an allocation over hides few races.
struct Place {
  std::mutex mutex;
  std::shared_ptr<Allocation> allocation;
};

void useArenas(std::span<Place> places, Random& random) {
  const size_t bytes = 1 + (random() % (random() % 16 == 0 ? 16 << 20 : 9000));
  auto allocation = Allocation::make(bytes, random() % 16 == 0 ? Placement::kAlone : Placement::kReusable);
  assert(allocation && allocation->base()[0] == 0 && allocation->base()[bytes - 1] == 0);
  allocation->base()[0] = allocation->base()[bytes - 1] = 1;
  {
    Place& place = places[random() % places.size()];
    const std::scoped_lock lock(place.mutex);
    // Half the time both keep it, and so use it at once.
    auto previous = std::exchange(place.allocation, allocation);
    if (previous && random() % 2 == 0) allocation = std::move(previous);
  }

  assert(Allocation::containing(allocation->base()) == allocation);
  // The neighbour may be in the middle of being freed.
  Allocation::containing(allocation->base() + allocation->bytes());
  if (allocation->bytes() >= Mapping::kPrefaultBytes) {
    Mapping::containing(allocation->base())->prefault(allocation->base(), Mapping::kPrefaultBytes);
  }
  const uint64_t id = allocation->segmentId();
  if (const int fd = openSegment(id); fd >= 0) {
    assert(importSegment(fd));
    close(fd);
  } else {
    assert(fd == -ENOENT);
  }
  if (random() % 2 == 0) allocation->discard();
}

struct LargeCopy {
  std::vector<uint8_t> source = std::vector<uint8_t>(kSecondCoreBytes + 64);
  std::vector<uint8_t> target = source;

  void run(Random& random) {
    std::memset(source.data(), static_cast<uint8_t>(random()), source.size());
    uint8_t* start = &target[random() % 64];
    // The sanitizer cannot see non-temporal stores, so most copies go through the cache.
    const CachelessKernel* kernel = random() % 4 == 0 ? &cachelessKernels().front() : nullptr;
    copyWithSecondCore(kernel, start, source.data(), kSecondCoreBytes);
    assert(std::memcmp(start, source.data(), kSecondCoreBytes) == 0);
  }
};

}  // namespace

int main(int argc, char** argv) {
  const Seconds share(std::stod(argc > 1 ? argv[1] : "6") / 3);
  stress("first use", 4, Seconds(0), [](unsigned, Random&) {
    assert(!crc32::kernels().empty() && !cachelessKernels().empty() && llcBytes() != 0);
  });

  std::array<Place, 16> places;
  stress("arenas", 4, share, [&](unsigned, Random& random) { useArenas(places, random); });

  // One caller leaves the copying thread a core; several compete for that thread.
  std::array<LargeCopy, 3> copies;
  for (const unsigned threads : {1, 3}) {
    stress("large copies", threads, share,
           [&](unsigned thread, Random& random) { copies[thread].run(random); });
  }
}
