#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "native/copy/cpu.h"

// Copies with non-temporal stores, which go to memory without first reading the target or evicting anything.
namespace soft_rdma {

struct CachelessKernel {
  std::string_view name;
  // `target` is aligned to a cache line.
  void (*copyLines)(uint8_t* target, const uint8_t* source, size_t lines);
};

// The kernels that this CPU can run, best first.
std::span<const CachelessKernel> cachelessKernels();

// Any length and alignment; the ranges must not overlap. Partial lines go through the cache.
void copyCacheless(const CachelessKernel& kernel, uint8_t* target, const uint8_t* source, size_t bytes);

// Orders earlier non-temporal stores before later stores.
inline void fenceCacheless() {
#ifdef __x86_64__
  asm volatile("sfence" ::: "memory");
#else
  asm volatile("dmb ish" ::: "memory");
#endif
}

}  // namespace soft_rdma
