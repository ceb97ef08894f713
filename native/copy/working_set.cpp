#include "native/copy/working_set.h"

#include <bit>
#include <utility>

namespace soft_rdma {
namespace {

constexpr size_t kShortestWindowBytes = size_t{256} << 10;
// Scattered pages collide in the bitmap. With this many bits for each page of the threshold, 3% are missed.
constexpr size_t kBitsPerPage = 16;
constexpr size_t kFewestWords = 64;
constexpr size_t kMostWords = size_t{1} << 20;

}  // namespace

WorkingSet::WorkingSet(size_t thresholdBytes, uint32_t period)
    : windowBytes_(std::max(thresholdBytes / 128 * std::clamp(period, 144U, 1U << 20), kShortestWindowBytes)),
      bitmap_(std::bit_ceil(
          std::clamp(thresholdBytes / kPageBytes * kBitsPerPage / 64, kFewestWords, kMostWords))),
      hashShift_(64 - std::countr_zero(bitmap_.size())) {}

void WorkingSet::markRange(size_t page, size_t end) {
  while (page < end) {
    const size_t count = std::min(end - page, 64 - page % 64);
    if (const uint64_t fresh = mark(page, ~uint64_t{0} >> (64 - count))) pages_ += std::popcount(fresh);
    page += count;
  }
}

void WorkingSet::startWindow() {
  std::ranges::fill(bitmap_, 0);
  previousPages_ = std::exchange(pages_, 0);
  copiedBytes_ = 0;
}

}  // namespace soft_rdma
