#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "native/copy/cacheless.h"
#include "native/copy/slots.h"
#include "native/copy/store_order.h"

namespace soft_rdma {

// Copies a gather list to a scatter list; each holds exactly `bytes`. A null kernel copies through the cache.
// With `ordered`, the last kTailBytes land after everything before them. `order` must be fenced afterwards.
void copySge(std::span<const Piece> targets, std::span<const Piece> sources, size_t bytes,
             const CachelessKernel* kernel, bool ordered, StoreOrder& order);

// Moves bytes as words from both ends that may overlap in the middle, reading all before writing any.
template <typename Word, size_t kWordsPerEnd = 1>
[[gnu::always_inline]] inline void moveEnds(uint8_t* target, const uint8_t* source, size_t bytes) {
  const size_t back = bytes - kWordsPerEnd * sizeof(Word);
  Word first[kWordsPerEnd];
  Word last[kWordsPerEnd];
  for (size_t i = 0; i < kWordsPerEnd; ++i) {
    std::memcpy(&first[i], source + i * sizeof(Word), sizeof(Word));
    std::memcpy(&last[i], source + back + i * sizeof(Word), sizeof(Word));
  }
  for (size_t i = 0; i < kWordsPerEnd; ++i) std::memcpy(target + i * sizeof(Word), &first[i], sizeof(Word));
  for (size_t i = 0; i < kWordsPerEnd; ++i)
    std::memcpy(target + back + i * sizeof(Word), &last[i], sizeof(Word));
}

// memmove for what is longer than kStringMoveBytes, when the target lies just past the source within a page.
void moveAskew(uint8_t* target, const uint8_t* source, size_t bytes);

// Above this size glibc uses `rep movsb`. On AMD Zen 3 that is 15 times slower when the target's offset in
// its page is 1 to 31 more than the source's, as it is from `alloc` memory into a large Buffer.
inline constexpr size_t kStringMoveBytes = 2048;

[[gnu::always_inline]] inline size_t distance(const uint8_t* source, const uint8_t* target) {
  return reinterpret_cast<uintptr_t>(target) - reinterpret_cast<uintptr_t>(source);
}

// memmove, without the call for the commonest small sizes.
[[gnu::always_inline]] inline void moveBytes(uint8_t* target, const uint8_t* source, size_t bytes) {
  using Vector [[gnu::vector_size(16)]] = uint8_t;
  if (bytes >= 32 && bytes <= 64) {
    moveEnds<Vector, 2>(target, source, bytes);
  } else if (bytes >= 16 && bytes < 32) {
    moveEnds<Vector>(target, source, bytes);
  } else if (bytes >= 8 && bytes < 16) {
    moveEnds<uint64_t>(target, source, bytes);
  } else if (bytes > kStringMoveBytes && (distance(source, target) - 1) % 4096 < 31) {
    moveAskew(target, source, bytes);
  } else if (bytes != 0) {
    std::memmove(target, source, bytes);
  }
}

// What copySge does for one piece on each side, through the cache, with a fenced StoreOrder.
[[gnu::always_inline]] inline void copyCached(uint8_t* target, const uint8_t* source, size_t bytes,
                                              bool ordered) {
  if (!ordered) {
    moveBytes(target, source, bytes);
  } else if (bytes >= kTailBytes) [[likely]] {
    const size_t body = bytes - kTailBytes;
    uint8_t tail[kTailBytes];
    std::memcpy(tail, source + body, kTailBytes);
    moveBytes(target, source, body);
    storeTail(target + body, tail, kTailBytes);
  } else if (bytes != 0) {
    uint8_t tail[kTailBytes] = {};
    copyTail(tail, source, bytes);
    storeTail(target, tail, bytes);
  }
}

}  // namespace soft_rdma
