#pragma once

#include <cstddef>
#include <cstdint>

#include "native/copy/cacheless.h"

namespace soft_rdma {

// One core cannot fill the memory bus. From this size, the gain outweighs waking a second.
inline constexpr size_t kSecondCoreBytes = (size_t{8} << 20) - kLineBytes;

// Copies ranges that do not overlap, through the cache if `kernel` is null. A background thread takes some of
// the work if a core is idle. Its stores are fenced by the time this returns; the caller's own are not.
void copyWithSecondCore(const CachelessKernel* kernel, uint8_t* target, const uint8_t* source, size_t bytes);

}  // namespace soft_rdma
