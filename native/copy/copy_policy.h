#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "native/copy/cacheless.h"
#include "native/copy/slots.h"
#include "native/copy/working_set.h"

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
      : mode_(mode),
        kernel_(&kernel),
        thresholdBytes_(thresholdBytes),
        written_(thresholdBytes, period),
        read_(thresholdBytes, period) {}

  // Accounts for a copy. Returns the kernel for it, or null to go through the
  // cache.
  const CachelessKernel* choose(std::span<const Piece> targets, std::span<const Piece> sources,
                                size_t bytes) {
    const bool cacheless = bytes >= kTinyBytes && bypasses(targets, sources, bytes);
    (cacheless ? cachelessBytes_ : cachedBytes_) += bytes;
    return cacheless ? kernel_ : nullptr;
  }

  void countCached(size_t bytes) { cachedBytes_ += bytes; }

  [[nodiscard]] CopyStatistics statistics() const {
    return {
        .cachedBytes = cachedBytes_, .cachelessBytes = cachelessBytes_, .workingSetBytes = written_.bytes()};
  }

 private:
  bool bypasses(std::span<const Piece> targets, std::span<const Piece> sources, size_t bytes) {
    if (mode_ != CopyMode::kAdaptive) return mode_ == CopyMode::kCacheless;
    for (const Piece& target : targets) written_.record(target.data, target.bytes);
    for (const Piece& source : sources) read_.record(source.data, source.bytes);
    // Sources compete for the same cache. They count for no more than the targets, as a small hot target is
    // worth keeping there however much streams into it.
    const size_t written = written_.bytes();
    return std::max(bytes, written + std::min(written, read_.bytes())) >= thresholdBytes_;
  }

  CopyMode mode_;
  const CachelessKernel* kernel_;
  size_t thresholdBytes_;
  WorkingSet written_;
  WorkingSet read_;
  uint64_t cachedBytes_ = 0;
  uint64_t cachelessBytes_ = 0;
};

}  // namespace soft_rdma
