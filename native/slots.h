#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "native/mapping.h"

namespace soft_rdma {

// Memory that can move, shrink or vanish whenever JavaScript runs.
class MovableMemory {
 public:
  MovableMemory() = default;
  MovableMemory(const MovableMemory&) = delete;
  MovableMemory& operator=(const MovableMemory&) = delete;
  virtual ~MovableMemory() = default;
  [[nodiscard]] virtual std::span<uint8_t> locate() const = 0;
};

struct Slot {
  uint8_t* base = nullptr;
  // A double, as offsets are. Negative while the slot is free or its memory has not been located.
  double bytes = -1;
  // The shared mapping that the memory lies in, if any.
  std::shared_ptr<Mapping> mapping;
  std::shared_ptr<const MovableMemory> movable;
  // Keeps stable memory alive.
  std::shared_ptr<void> owner;
  bool imported = false;
};

// Bytes that were found to lie inside a slot.
struct Piece {
  uint8_t* data = nullptr;
  size_t bytes = 0;
  const Slot* slot = nullptr;

  [[nodiscard]] Piece part(size_t offset, size_t length) const {
    return {.data = data + offset, .bytes = length, .slot = slot};
  }

  // Like the address, but the same through every mapping of a shared byte.
  [[nodiscard]] uint64_t identity() const {
    return reinterpret_cast<uintptr_t>(data) + (slot->mapping ? slot->mapping->identityShift() : 0);
  }
};

// The memory that one thread's copy commands may name. Slot 0 is never used, so a zeroed span names nothing.
class Slots {
 public:
  uint32_t add(Slot slot) {
    if (free_.empty()) {
      free_.push_back(static_cast<uint32_t>(slots_.size()));
      slots_.emplace_back();
    }
    const uint32_t id = free_.back();
    free_.pop_back();
    slots_[id] = std::move(slot);
    return id;
  }

  // Null for a free slot.
  [[nodiscard]] const Slot* find(uint32_t id) const {
    return id < slots_.size() && (slots_[id].bytes >= 0 || slots_[id].movable) ? &slots_[id] : nullptr;
  }

  // `id` is in use.
  void remove(uint32_t id) {
    slots_[id] = Slot{};
    free_.push_back(id);
  }

  // False unless the span lies inside the slot. Movable memory is located at its first use.
  [[gnu::always_inline]] bool resolve(uint32_t id, double offset, uint32_t bytes, Piece& piece) {
    if (id >= slots_.size()) return false;
    Slot& slot = slots_[id];
    // Written so that NaN fails.
    const double end = offset + bytes;
    if (!(offset >= 0)) return false;
    if (!(end <= slot.bytes) && !(locate(slot) && end <= slot.bytes)) [[unlikely]]
      return false;
    const auto start = static_cast<int64_t>(offset);
    piece = {.data = slot.base + start, .bytes = bytes, .slot = &slot};
    return static_cast<double>(start) >= offset;
  }

  // Must be called before JavaScript runs again.
  void forgetLocations() {
    for (Slot* slot : located_) slot->bytes = -1;
    located_.clear();
  }

 private:
  [[gnu::noinline]] bool locate(Slot& slot) {
    if (!slot.movable || slot.bytes >= 0) return false;
    const std::span<uint8_t> memory = slot.movable->locate();
    located_.push_back(&slot);
    slot.base = memory.data();
    slot.bytes = static_cast<double>(memory.size());
    return true;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(1);
  std::vector<uint32_t> free_;
  std::vector<Slot*> located_;
};

}  // namespace soft_rdma
