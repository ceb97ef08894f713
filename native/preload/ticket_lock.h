#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>

namespace soft_rdma::preload {

// Serves threads in the order in which they came. Under a mutex, one that makes command after command keeps
// the others out, and so destroys an id whose event another thread has long been asking for.
class TicketLock {
 public:
  void lock() {
    const uint32_t ticket = next_++;
    for (uint32_t now = serving_; now != ticket; now = serving_)
      syscall(SYS_futex, &serving_, FUTEX_WAIT_BITSET_PRIVATE, now, nullptr, nullptr, bitOf(ticket));
  }

  void unlock() {
    const uint32_t now = ++serving_;
    if (next_ != now)
      syscall(SYS_futex, &serving_, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, nullptr, nullptr, bitOf(now));
  }

  // For the child of a fork, in which the holder and the waiters do not exist.
  void reset() { next_ = serving_ = 0; }

 private:
  // Only the thread whose turn it is wakes, unless more than 32 wait.
  static uint32_t bitOf(uint32_t ticket) { return 1U << (ticket % 32); }

  std::atomic<uint32_t> next_ = 0;
  std::atomic<uint32_t> serving_ = 0;
};

}  // namespace soft_rdma::preload
