#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "native/shm/mapping.h"

// Shared memory. A segment is a sealed memfd: it has no name to clean up after a kill, and no peer can shrink
// it under a mapping. Segments belong to the process, and everything here may be called from any thread.
namespace soft_rdma {

struct Segment;

enum class Placement : uint8_t {
  // In a segment of its own, which a peer can still read after it is freed here.
  kAlone,
  // At a place that is never given out again, for what a peer looks at without a key.
  kOnce,
  // For memory that peers reach only under keys. A key is revoked before its memory is unpinned, so no stale
  // write can come. Where that does not hold (a lasting view, a thread that has ended), the place is used
  // once.
  kReusable,
};

// Zeroed bytes in a segment. Small ones share the arenas of the thread that made them.
class Allocation {
 public:
  // Null, with errno set, on failure.
  static std::shared_ptr<Allocation> make(size_t bytes, Placement placement);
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
  Allocation(std::shared_ptr<Segment> segment, size_t offset, size_t bytes, Placement placement);
  bool punch();
  void leave();

  std::shared_ptr<Segment> segment_;
  size_t offset_;
  size_t bytes_;
  Placement placement_;
  bool discarded_ = false;
  bool kept_ = false;
};

// A new descriptor, or a negative errno.
int openSegment(uint64_t id);
// Tells of each of this thread's segments as it is freed. The listener must not call back into this file.
void onSegmentFreed(std::function<void(uint64_t id)> listener);
// Maps a peer's segment and leaves `fd` open. Null, with errno set, on failure.
std::shared_ptr<Mapping> importSegment(int fd);

}  // namespace soft_rdma
