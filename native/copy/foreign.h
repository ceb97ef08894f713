#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace soft_rdma {

// The most copies that one system call makes.
inline constexpr size_t kMostExtents = 32;

// Bytes of another process, and the place in this one that they come from or go to.
struct ForeignExtent {
  uint64_t address;
  uint8_t* local;
  size_t bytes;
};

// Another process, whose memory is reached by system calls. Any access can fail.
class ForeignProcess {
 public:
  // Takes `memoryFd`, its /proc/PID/mem, which may be -1. `pid` is 0 if it has none in our namespace.
  ForeignProcess(pid_t pid, int memoryFd) : pid_(pid), memoryFd_(memoryFd) {}
  ForeignProcess(const ForeignProcess&) = delete;
  ForeignProcess& operator=(const ForeignProcess&) = delete;
  ~ForeignProcess();

  // The id is about to stand for another program.
  void forgetPid() { ++execs_; }
  // That exec has failed.
  void recallPid() { execs_ -= execs_ > 0 ? 1 : 0; }

  // These take up to kMostExtents, and return how many were moved whole. They stop at the first that fails.
  size_t read(std::span<const ForeignExtent> extents) { return transfer(false, extents, false); }
  // With `ordered`, each lands after the one before it, and its last 8 bytes land last.
  size_t write(std::span<const ForeignExtent> extents, bool ordered) {
    return transfer(true, extents, ordered);
  }

 private:
  size_t transfer(bool writes, std::span<const ForeignExtent> extents, bool ordered);
  [[nodiscard]] ssize_t transferByPid(bool writes, std::span<const ForeignExtent> extents,
                                      bool ordered) const;
  [[nodiscard]] bool transferByFile(bool writes, const ForeignExtent& extent, bool ordered) const;

  // 0 once process_vm_readv has been refused.
  pid_t pid_;
  int memoryFd_;
  // How many threads are in an exec.
  uint32_t execs_ = 0;
};

// Bytes of this process, or with `process` of that one.
struct AnyPiece {
  ForeignProcess* process = nullptr;
  uint64_t address = 0;
  size_t bytes = 0;
};

enum class CopyFault : uint8_t { kNone, kSource, kTarget };

// Both lists hold `bytes` exactly.
CopyFault copyAcross(std::span<const AnyPiece> targets, std::span<const AnyPiece> sources, size_t bytes,
                     bool ordered);

// A copy between two offsets.
struct RowAcross {
  uint32_t target;
  uint32_t source;
  uint32_t bytes;
};

// Makes up to kMostExtents copies that lie within `to` and `from`, of which at least one is another
// process's, with as few system calls as it can. A source may be read before earlier rows have landed, as an
// adapter's may. Returns how many landed before the first that failed.
size_t copyRowsAcross(const AnyPiece& to, const AnyPiece& from, std::span<const RowAcross> rows,
                      bool ordered);

}  // namespace soft_rdma
