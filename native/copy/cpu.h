#pragma once

#include <cstddef>

namespace soft_rdma {

inline constexpr size_t kLineBytes = 64;
// Stands in for a last-level cache whose size cannot be found out.
inline constexpr size_t kAssumedLlcBytes = size_t{8} << 20;

// The size of the last-level cache, or kAssumedLlcBytes.
size_t llcBytes();

#ifdef __x86_64__
// True only if the operating system also saves the registers.
bool hasAvx2();
bool hasAvx512();
#endif

}  // namespace soft_rdma
