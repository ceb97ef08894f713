#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace soft_rdma {

size_t pageBytes();

constexpr size_t roundDown(size_t value, size_t unit) { return value - value % unit; }
constexpr size_t roundUp(size_t value, size_t unit) { return roundDown(value + unit - 1, unit); }

// A memfd mapped into this process. The addresses stay valid for as long as the object lives. The file's last
// page is not part of `bytes`: through it the owner and its peers tell each other how the rest is used.
class Mapping {
 public:
  // Copies of this size or more are worth a system call to fault their pages in at once.
  static constexpr size_t kPrefaultBytes = size_t{64} << 10;

  // Null, with errno set, on failure.
  static std::shared_ptr<Mapping> ofFile(int fd);
  static std::shared_ptr<Mapping> containing(const uint8_t* address);

  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  // Lets go of the memfd by putting private zero pages in its place.
  void release();
  // For a range of at least kPrefaultBytes. Costs next to nothing after the first time.
  void prefault(const uint8_t* address, size_t bytes);

  // Has every mapping of the memfd prefault again, since pages that were given back will be used anew.
  void notePagesFreed() { trailer().frees.fetch_add(1, std::memory_order_relaxed); }
  // A peer has a view that no key guards. It says so, and then checks that the key still holds; the owner
  // withdraws the key, and then asks. So one of them sees the other.
  void noteLastingView();
  [[nodiscard]] bool hasLastingView() const;

  [[nodiscard]] uint8_t* base() const { return base_; }
  [[nodiscard]] size_t bytes() const { return bytes_; }
  // Added to an address, gives a number that is the same for that byte in every mapping of the memfd.
  [[nodiscard]] uint64_t identityShift() const { return identity_ - reinterpret_cast<uintptr_t>(base_); }

 private:
  struct Trailer {
    std::atomic<uint32_t> frees;
    std::atomic<uint32_t> viewed;
  };

  Mapping(uint8_t* base, size_t bytes, uint64_t identity);
  [[nodiscard]] Trailer& trailer() const { return *reinterpret_cast<Trailer*>(base_ + bytes_); }

  uint8_t* base_;
  size_t bytes_;
  uint64_t identity_;
  // One bit for every kPrefaultBytes.
  std::vector<std::atomic<uint64_t>> prefaulted_;
  std::atomic<uint32_t> freesSeen_ = 0;
};

// Releases a mapping when the last holder that needs its contents has gone, whoever still needs its
// addresses.
inline std::shared_ptr<void> leaseOf(const std::shared_ptr<Mapping>& mapping) {
  return {mapping.get(), [mapping](void* /*unused*/) { mapping->release(); }};
}

}  // namespace soft_rdma
