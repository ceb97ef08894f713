#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "native/shm/mapping.h"

// Shared memory. A segment is a sealed memfd: it has no name to clean up after a kill, and no peer can shrink
// it under a mapping. Segments belong to the process, and everything here may be called from any thread.
namespace soft_rdma {

struct Segment;

// Zeroed bytes in a segment. Their place there is never given out again, so a peer's stale write is harmless.
class Allocation {
 public:
  // Null, with errno set, on failure.
  static std::shared_ptr<Allocation> make(size_t bytes, bool alone);
  static std::shared_ptr<Allocation> containing(const uint8_t* address);

  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  // Gives the pages back now. The addresses stay safe to touch.
  void discard();
  // Leaves the bytes as they are for as long as the segment lives.
  void keepPages();

  [[nodiscard]] uint8_t* base() const;
  // What was set aside, which is never 0 and may be more than was asked for.
  [[nodiscard]] size_t bytes() const { return bytes_; }
  [[nodiscard]] size_t offset() const { return offset_; }
  // 0 once discarded.
  [[nodiscard]] uint64_t segmentId() const;

 private:
  Allocation(std::shared_ptr<Segment> segment, size_t offset, size_t bytes);

  std::shared_ptr<Segment> segment_;
  size_t offset_;
  size_t bytes_;
  bool discarded_ = false;
  bool kept_ = false;
};

// A new descriptor, or a negative errno.
int openSegment(uint64_t id);
bool segmentLives(uint64_t id);
// Maps a peer's segment and leaves `fd` open. Null, with errno set, on failure.
std::shared_ptr<Mapping> importSegment(int fd);

}  // namespace soft_rdma
