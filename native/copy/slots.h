#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "native/copy/foreign.h"
#include "native/shm/mapping.h"
#include "native/shm/segments.h"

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

struct ForeignMemory {
  std::shared_ptr<ForeignProcess> process;
  uint64_t address = 0;
  size_t bytes = 0;
};

struct Slot {
  // Left empty for movable memory.
  std::span<uint8_t> bytes;
  // The shared mapping that the memory lies in, if any.
  std::shared_ptr<Mapping> mapping;
  std::shared_ptr<const MovableMemory> movable;
  // Keeps stable memory alive.
  std::shared_ptr<void> owner;
  // Set if that owner is an allocation.
  Allocation* allocation = nullptr;
  bool imported = false;
  // Memory of another process. Such a slot has no bytes here, so only `resolveAny` finds it.
  ForeignMemory foreign;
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
  Slots() = default;
  Slots(const Slots&) = delete;
  Slots& operator=(const Slots&) = delete;
  // A thread that ends has revoked nothing. Until its peers notice, they must read its data, and not zeros.
  ~Slots() {
    for (const Slot& slot : slots_) {
      if (slot.allocation != nullptr) slot.allocation->keepPages();
    }
  }

  uint32_t add(Slot slot) {
    if (free_.empty()) {
      free_.push_back(static_cast<uint32_t>(slots_.size()));
      slots_.emplace_back();
      extents_.emplace_back();
    }
    const uint32_t id = free_.back();
    free_.pop_back();
    if (!slot.movable && !slot.foreign.process) extents_[id] = Extent(slot.bytes);
    slots_[id] = std::move(slot);
    return id;
  }

  // Null for a free slot.
  [[nodiscard]] const Slot* find(uint32_t id) const {
    if (id >= slots_.size()) return nullptr;
    const Slot& slot = slots_[id];
    return extents_[id].limit != 0 || slot.movable || slot.foreign.process ? &slot : nullptr;
  }

  // `id` is in use.
  void remove(uint32_t id) {
    slots_[id] = {};
    extents_[id] = {};
    free_.push_back(id);
  }

  // False unless the span lies inside the slot. Movable memory is located at its first use.
  [[gnu::always_inline]] bool resolve(uint32_t id, double offset, uint32_t bytes, Piece& piece) {
    if (id >= extents_.size()) [[unlikely]]
      return false;
    const Extent& extent = extents_[id];
    const uint64_t start = wholeNumber(offset);
    if (!extent.holds(start, bytes)) [[unlikely]] {
      if (!locate(id) || !extent.holds(start, bytes)) return false;
    }
    piece = {.data = extent.base + start, .bytes = bytes, .slot = &slots_[id]};
    return true;
  }

  // The same for a slot that may be another process's.
  bool resolveAny(uint32_t id, double offset, uint32_t bytes, AnyPiece& piece) {
    if (Piece local; resolve(id, offset, bytes, local)) {
      piece = {.address = reinterpret_cast<uintptr_t>(local.data), .bytes = bytes};
      return true;
    }
    if (id >= slots_.size()) return false;
    const ForeignMemory& foreign = slots_[id].foreign;
    const uint64_t start = wholeNumber(offset);
    piece = {.process = foreign.process.get(), .address = foreign.address + start, .bytes = bytes};
    return foreign.process && start <= foreign.bytes && bytes <= foreign.bytes - start;
  }

  // Must be called before JavaScript runs again.
  void forgetLocations() {
    for (const uint32_t id : located_) extents_[id] = {};
    located_.clear();
  }

 private:
  // All that a bounds check needs.
  struct Extent {
    uint8_t* base = nullptr;
    // The length plus one. 0, which nothing fits, while the slot is free or its memory has not been located.
    uint64_t limit = 0;

    Extent() = default;
    explicit Extent(std::span<uint8_t> bytes) : base(bytes.data()), limit(bytes.size() + 1) {}
    [[nodiscard]] bool holds(uint64_t offset, uint64_t bytes) const {
      return offset < limit && bytes < limit - offset;
    }
  };

  // Adding 2^52 leaves the nearest integer in the low bits. NaN, negative and huge numbers come out above
  // 2^52.
  static uint64_t wholeNumber(double value) {
    return std::bit_cast<uint64_t>(value + 0x1p52) - std::bit_cast<uint64_t>(0x1p52);
  }

  [[gnu::noinline]] bool locate(uint32_t id) {
    if (!slots_[id].movable || extents_[id].limit != 0) return false;
    located_.push_back(id);
    extents_[id] = Extent(slots_[id].movable->locate());
    return true;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(1);
  std::vector<Extent> extents_ = std::vector<Extent>(1);
  std::vector<uint32_t> free_;
  std::vector<uint32_t> located_;
};

}  // namespace soft_rdma
