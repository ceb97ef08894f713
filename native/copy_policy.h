#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "native/cacheless.h"
#include "native/slots.h"
#include "native/working_set.h"

namespace soft_rdma {

enum class CopyMode : uint8_t { kAdaptive, kCacheless, kMemcpy };

struct CopyStatistics {
  uint64_t cachedBytes;
  uint64_t cachelessBytes;
  uint64_t workingSetBytes;
};

// Decides, for one device, which copies bypass the cache.
class CopyPolicy {
 public:
  // Shorter copies always go through the cache, and are left out of the working set.
  static constexpr size_t kTinyBytes = 512;

  CopyPolicy(CopyMode mode, const CachelessKernel& kernel, size_t thresholdBytes, uint32_t period)
      : mode_(mode), kernel_(&kernel), workingSet_(thresholdBytes, period) {}

  // Accounts for a copy of `bytes` into `targets`. Returns the kernel for it, or null to go through the
  // cache.
  const CachelessKernel* choose(std::span<const Piece> targets, size_t bytes) {
    const bool cacheless = bytes >= kTinyBytes && bypasses(targets, bytes);
    (cacheless ? cachelessBytes_ : cachedBytes_) += bytes;
    return cacheless ? kernel_ : nullptr;
  }

  void countCached(size_t bytes) { cachedBytes_ += bytes; }

  [[nodiscard]] CopyStatistics statistics() const {
    return {.cachedBytes = cachedBytes_,
            .cachelessBytes = cachelessBytes_,
            .workingSetBytes = workingSet_.bytes()};
  }

 private:
  bool bypasses(std::span<const Piece> targets, size_t bytes) {
    if (mode_ != CopyMode::kAdaptive) return mode_ == CopyMode::kCacheless;
    for (const Piece& target : targets) workingSet_.record(target.data, target.bytes);
    return std::max(bytes, workingSet_.bytes()) >= workingSet_.thresholdBytes();
  }

  CopyMode mode_;
  const CachelessKernel* kernel_;
  WorkingSet workingSet_;
  uint64_t cachedBytes_ = 0;
  uint64_t cachelessBytes_ = 0;
};

}  // namespace soft_rdma
