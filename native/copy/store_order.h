#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "native/copy/cacheless.h"
#include "native/copy/slots.h"

namespace soft_rdma {

// How many bytes at the end of an ordered copy land last.
inline constexpr size_t kTailBytes = 8;

// memcpy, without the call for the usual sizes of a tail.
[[gnu::always_inline]] inline void copyTail(uint8_t* target, const uint8_t* source, size_t bytes) {
  if (bytes == 8) {
    std::memcpy(target, source, 8);
  } else if (bytes == 4) {
    std::memcpy(target, source, 4);
  } else {
    std::memcpy(target, source, bytes);
  }
}

template <typename Word>
[[gnu::always_inline]] inline bool releaseWord(uint8_t* target, const uint8_t* value, size_t bytes) {
  if (bytes != sizeof(Word) || reinterpret_cast<uintptr_t>(target) % sizeof(Word) != 0) return false;
  Word word;
  std::memcpy(&word, value, sizeof word);
  __atomic_store_n(reinterpret_cast<Word*>(target), word, __ATOMIC_RELEASE);
  return true;
}

// Stores up to kTailBytes after all earlier cached stores, as one store if they are an aligned word.
[[gnu::always_inline]] inline void storeTail(uint8_t* target, const uint8_t* value, size_t bytes) {
  if (releaseWord<uint64_t>(target, value, bytes) || releaseWord<uint32_t>(target, value, bytes)) return;
  std::atomic_thread_fence(std::memory_order_release);
  std::memcpy(target, value, bytes);
}

// A tail may land only after a fence behind the non-temporal stores before it, and that fence costs about as
// much as copying 2 KiB. So tails wait here, in order, and share one. Nothing may touch the bytes of a
// waiting tail before `fence`.
class StoreOrder {
 public:
  void noteCacheless() { unfenced_ = true; }
  [[nodiscard]] bool isFenced() const { return !unfenced_; }

  void land(const Piece& target, const uint8_t* value) {
    if (count_ == tails_.size()) flush();
    if (isFenced()) {
      storeTail(target.data, value, target.bytes);
      return;
    }
    Tail& tail = tails_[count_++];
    tail.target = target.data;
    tail.identity = target.identity();
    tail.bytes = target.bytes;
    copyTail(tail.value.data(), value, target.bytes);
  }

  void fence() {
    if (unfenced_) flush();
  }

  void fenceIfTouched(std::span<const Piece> pieces) {
    for (const Piece& piece : pieces) {
      if (count_ == 0) return;
      const uint64_t start = piece.identity();
      bool touched = false;
      for (const Tail& tail : std::span(tails_).first(count_)) {
        touched |= tail.identity < start + piece.bytes && start < tail.identity + tail.bytes;
      }
      if (touched) flush();
    }
  }

 private:
  struct Tail {
    uint8_t* target;
    uint64_t identity;
    size_t bytes;
    std::array<uint8_t, kTailBytes> value;
  };

  [[gnu::noinline]] void flush() {
    fenceCacheless();
    for (const Tail& tail : std::span(tails_).first(count_))
      storeTail(tail.target, tail.value.data(), tail.bytes);
    count_ = 0;
    unfenced_ = false;
  }

  bool unfenced_ = false;
  size_t count_ = 0;
  std::array<Tail, 32> tails_{};
};

}  // namespace soft_rdma
