#include "native/working_set.h"

#include <bit>
#include <utility>

namespace soft_rdma {
namespace {

constexpr size_t kShortestWindowBytes = size_t{256} << 10;
// Scattered pages collide in the bitmap. With this many bits for each page of the threshold, 3% are missed.
constexpr size_t kBitsPerPage = 16;
constexpr size_t kFewestWords = 64;
constexpr size_t kMostWords = size_t{1} << 20;
constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

}  // namespace

WorkingSet::WorkingSet(size_t thresholdBytes, uint32_t period)
    : thresholdBytes_(thresholdBytes),
      windowBytes_(std::max(thresholdBytes / 128 * std::clamp(period, 144U, 1U << 20), kShortestWindowBytes)),
      bitmap_(std::bit_ceil(
          std::clamp(thresholdBytes / kPageBytes * kBitsPerPage / 64, kFewestWords, kMostWords))),
      hashShift_(64 - std::countr_zero(bitmap_.size())) {}

void WorkingSet::record(const uint8_t* target, size_t bytes) {
  if (bytes == 0) return;
  if (copiedBytes_ >= windowBytes_) {
    std::ranges::fill(bitmap_, 0);
    previousPages_ = std::exchange(pages_, 0);
    copiedBytes_ = 0;
  }
  copiedBytes_ += bytes;

  const auto address = reinterpret_cast<uintptr_t>(target);
  const size_t end = (address + bytes - 1) / kPageBytes + 1;
  for (size_t page = address / kPageBytes; page < end;) {
    // Neighbouring pages share a word. The hash also rotates them, or a regular stride would use few bits.
    const size_t count = std::min(end - page, 64 - page % 64);
    const uint64_t hash = page / 64 * kGoldenRatio;
    const uint64_t mask =
        std::rotl(~uint64_t{0} >> (64 - count), static_cast<int>((page + (hash >> 24)) % 64));
    uint64_t& word = bitmap_[hash >> hashShift_];
    if (const uint64_t fresh = mask & ~word) {
      pages_ += count == 1 ? 1 : static_cast<size_t>(std::popcount(fresh));
      word |= fresh;
    }
    page += count;
  }
}

}  // namespace soft_rdma
