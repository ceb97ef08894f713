#include "native/copy/second_core.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <mutex>

#include "native/copy/copy_sge.h"

namespace soft_rdma {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr size_t kChunkBytes = size_t{256} << 10;
// A thread that takes longer than this to wake had to queue for its core.
constexpr auto kIdleWakeTime = 250us;
// Long enough to finish a chunk, unless the thread has lost its core.
constexpr auto kChunkTime = 100us;
constexpr auto kRestAfterStall = 100ms;

void copyRange(const CachelessKernel* kernel, uint8_t* target, const uint8_t* source, size_t bytes) {
  if (kernel != nullptr) {
    copyCacheless(*kernel, target, source, bytes);
  } else {
    moveBytes(target, source, bytes);
  }
}

// A thread that sleeps until it is offered a copy. It is detached and knows nothing of Node, so it neither
// keeps the process alive nor cares which Worker ends; a caller never returns while its memory is being
// touched.
class SecondCore {
 public:
  // False, with nothing copied, if the thread is not to be had.
  bool tryCopy(const CachelessKernel* kernel, uint8_t* target, const uint8_t* source, size_t bytes) {
    const std::unique_lock lock(caller_, std::try_to_lock);
    if (!lock || Clock::now() < restUntil_ || !start()) return false;
    job_ = {.kernel = kernel, .target = target, .source = source, .bytes = bytes, .offered = Clock::now()};
    nextChunk_.store(0, std::memory_order_relaxed);
    announce(kOffered);
    takeChunks();
    uint32_t untaken = kOffered;
    if (!state_.compare_exchange_strong(untaken, kIdle)) awaitLastChunk();
    return true;
  }

 private:
  enum State : uint8_t { kIdle, kOffered, kWorking };

  struct Job {
    const CachelessKernel* kernel = nullptr;
    uint8_t* target = nullptr;
    const uint8_t* source = nullptr;
    size_t bytes = 0;
    Clock::time_point offered;
  };

  bool start() {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) < 2) return false;
    if (started_) return true;
    // The thread inherits the mask, and so never takes a signal that is meant for the program.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread{};
    const auto run = [](void* self) -> void* { static_cast<SecondCore*>(self)->serve(); };
    started_ = pthread_create(&thread, nullptr, run, this) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (!started_) return false;
    pthread_setname_np(thread, "soft-rdma-copy");
    // A batch thread does not push a running one aside when it wakes.
    const sched_param priority{};
    pthread_setschedparam(thread, SCHED_BATCH, &priority);
    pthread_detach(thread);
    return true;
  }

  [[noreturn]] void serve() {
    for (;;) {
      uint32_t seen = kOffered;
      if (!state_.compare_exchange_strong(seen, kWorking)) {
        sleepWhile(kIdle);
        continue;
      }
      if (Clock::now() - job_.offered < kIdleWakeTime) takeChunks();
      fenceCacheless();
      announce(kIdle);
    }
  }

  void takeChunks() {
    // Chunks meet on cache lines of the target.
    const size_t skew = reinterpret_cast<uintptr_t>(job_.target) % kLineBytes;
    for (;;) {
      const size_t boundary = nextChunk_.fetch_add(1, std::memory_order_relaxed) * kChunkBytes;
      const size_t start = std::max(boundary, skew) - skew;
      if (start >= job_.bytes) return;
      const size_t end = std::min(boundary + kChunkBytes - skew, job_.bytes);
      copyRange(job_.kernel, job_.target + start, job_.source + start, end - start);
    }
  }

  void awaitLastChunk() {
    const auto patience = Clock::now() + kChunkTime;
    while (state_.load() == kWorking) {
      if (Clock::now() < patience) continue;
      // Sleeping frees this core for the thread to finish on.
      restUntil_ = Clock::now() + kRestAfterStall;
      sleepWhile(kWorking);
    }
  }

  void announce(State state) {
    state_.store(state);
    syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, INT32_MAX, nullptr, nullptr, 0);
  }

  void sleepWhile(State state) {
    syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, int{state}, nullptr, nullptr, 0);
  }

  std::mutex caller_;
  bool started_ = false;
  Clock::time_point restUntil_;
  Job job_;
  std::atomic<uint32_t> state_ = kIdle;
  std::atomic<size_t> nextChunk_ = 0;
};

}  // namespace

void copyWithSecondCore(const CachelessKernel* kernel, uint8_t* target, const uint8_t* source, size_t bytes) {
  // Never destroyed, as its thread never ends.
  static auto* secondCore = new SecondCore();
  if (!secondCore->tryCopy(kernel, target, source, bytes)) copyRange(kernel, target, source, bytes);
}

}  // namespace soft_rdma
