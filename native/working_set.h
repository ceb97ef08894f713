#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace soft_rdma {

// Estimates how much distinct memory recent copies wrote to. Every target page sets a bit in a hashed bitmap,
// which is wiped each time a window's worth of bytes has been copied. The estimate is the larger count of
// this window and the last, so it rises at once and falls within two windows, whatever the size of the
// messages.
class WorkingSet {
 public:
  // A window is `period` / 128 times the threshold, and at least long enough to reach it.
  WorkingSet(size_t thresholdBytes, uint32_t period);

  void record(const uint8_t* target, size_t bytes);

  [[nodiscard]] size_t bytes() const { return std::max(pages_, previousPages_) * kPageBytes; }
  [[nodiscard]] size_t thresholdBytes() const { return thresholdBytes_; }

 private:
  static constexpr size_t kPageBytes = 4096;

  size_t thresholdBytes_;
  size_t windowBytes_;
  std::vector<uint64_t> bitmap_;
  int hashShift_;
  size_t copiedBytes_ = 0;
  size_t pages_ = 0;
  size_t previousPages_ = 0;
};

}  // namespace soft_rdma
