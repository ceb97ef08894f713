#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace soft_rdma {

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

  bool read(uint64_t address, uint8_t* into, size_t bytes);
  // With `ordered`, the last 8 bytes land last.
  bool write(uint64_t address, const uint8_t* from, size_t bytes, bool ordered);

 private:
  bool transfer(bool writes, uint64_t address, uint8_t* local, size_t bytes, size_t tailBytes);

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

}  // namespace soft_rdma
