#pragma once

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

// A thread that is about to sleep or revoke pays for a barrier on everyone's behalf, so that senders need
// none.
namespace soft_rdma {

inline bool enableBarrier() {
  return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0) == 0;
}

inline void barrier() {
  // The kernel orders the caller too. Where it refuses, that much is left.
  if (syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED, 0, 0) != 0) __sync_synchronize();
}

}  // namespace soft_rdma
