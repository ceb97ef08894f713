#pragma once

#include <sys/types.h>

#include <cstdint>

namespace soft_rdma::preload {

// Whether the kernel would pin this range of our memory. Like pinning, it may fault the pages in.
bool isAccessible(uint64_t address, uint64_t length, bool forWriting);

// Whether a thread of ours is running, or waiting for a core.
bool isRunnable(pid_t thread);

}  // namespace soft_rdma::preload
