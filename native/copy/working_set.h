#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace soft_rdma {

// Estimates how much distinct memory recent copies touched. Every page sets a bit in a hashed bitmap,
// which is wiped each time a window's worth of bytes has been copied. The estimate is the larger count of
// this window and the last, so it rises at once and falls within two windows, whatever the size of the
// messages.
class WorkingSet {
 public:
  // A window is `period` / 128 times the threshold, and at least long enough to reach it.
  WorkingSet(size_t thresholdBytes, uint32_t period);

  [[gnu::always_inline]] void record(const uint8_t* start, size_t bytes) {
    if (copiedBytes_ >= windowBytes_) [[unlikely]]
      startWindow();
    copiedBytes_ += bytes;
    const auto address = reinterpret_cast<uintptr_t>(start);
    const size_t page = address / kPageBytes;
    if (address % kPageBytes + bytes > kPageBytes) {
      markRange(page, (address + bytes - 1) / kPageBytes + 1);
    } else if (bytes != 0 && mark(page, 1) != 0) {
      ++pages_;
    }
  }

  [[nodiscard]] size_t bytes() const { return std::max(pages_, previousPages_) * kPageBytes; }

 private:
  static constexpr size_t kPageBytes = 4096;

  // Sets `bits`, which stand for `page` and the pages after it in its group of 64. Returns those that were
  // clear.
  uint64_t mark(size_t page, uint64_t bits) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const uint64_t hash = page / 64 * kGoldenRatio;
    uint64_t& word = bitmap_[hash >> hashShift_];
    // The hash also rotates the group, or a regular stride would use few bits of each word.
    const uint64_t fresh = std::rotl(bits, static_cast<int>((page + (hash >> 24)) % 64)) & ~word;
    word |= fresh;
    return fresh;
  }
  void markRange(size_t page, size_t end);
  void startWindow();

  size_t windowBytes_;
  std::vector<uint64_t> bitmap_;
  int hashShift_;
  size_t copiedBytes_ = 0;
  size_t pages_ = 0;
  size_t previousPages_ = 0;
};

}  // namespace soft_rdma
