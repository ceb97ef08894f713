#include "native/copy/foreign.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <vector>

namespace soft_rdma {
namespace {

// Bytes between two other processes pass through a buffer that stays in the L2 cache.
constexpr size_t kBounceBytes = size_t{256} << 10;
// One system call moves a little under 2 GiB at most.
constexpr size_t kMostAtOnce = size_t{1} << 30;
constexpr size_t kOrderedTail = 8;

uint8_t* pointerTo(uint64_t address) {
  return reinterpret_cast<uint8_t*>(address);  // NOLINT(performance-no-int-to-ptr)
}

CopyFault copyPiece(const AnyPiece& target, const AnyPiece& source, size_t bytes, bool ordered) {
  thread_local std::vector<uint8_t> bounce;
  uint8_t* local = pointerTo(source.process == nullptr ? source.address : target.address);
  if (source.process != nullptr && target.process != nullptr) {
    bounce.resize(kBounceBytes);
    local = bounce.data();
  }
  if (source.process != nullptr && !source.process->read(source.address, local, bytes))
    return CopyFault::kSource;
  if (target.process != nullptr)
    return target.process->write(target.address, local, bytes, ordered) ? CopyFault::kNone
                                                                        : CopyFault::kTarget;
  if (local != pointerTo(target.address)) std::memmove(pointerTo(target.address), local, bytes);
  return CopyFault::kNone;
}

// Moves on to the next piece that has bytes left.
void refill(AnyPiece& piece, std::span<const AnyPiece>& rest) {
  for (; piece.bytes == 0; rest = rest.subspan(1)) piece = rest.front();
}

}  // namespace

ForeignProcess::~ForeignProcess() {
  if (memoryFd_ >= 0) close(memoryFd_);
}

bool ForeignProcess::read(uint64_t address, uint8_t* into, size_t bytes) {
  return transfer(false, address, into, bytes, 0);
}

bool ForeignProcess::write(uint64_t address, const uint8_t* from, size_t bytes, bool ordered) {
  return transfer(true, address, const_cast<uint8_t*>(from), bytes,
                  ordered && bytes > kOrderedTail ? kOrderedTail : 0);
}

bool ForeignProcess::transfer(bool writes, uint64_t address, uint8_t* local, size_t bytes, size_t tailBytes) {
  // The kernel copies one iovec after another, but the bytes of each in any order.
  const size_t head = bytes - tailBytes;
  if (pid_ != 0 && execs_ == 0) {
    const iovec ours{local, bytes};
    const std::array<iovec, 2> theirs{{{pointerTo(address), head}, {pointerTo(address + head), tailBytes}}};
    const ssize_t moved = (writes ? process_vm_writev : process_vm_readv)(pid_, &ours, 1, theirs.data(),
                                                                          tailBytes == 0 ? 1 : 2, 0);
    if (moved >= 0 || errno == EFAULT || errno == ENOMEM) return moved == static_cast<ssize_t>(bytes);
    pid_ = 0;
  }
  const auto move = [&](size_t offset, size_t length) {
    const auto at = static_cast<off_t>(address + offset);
    return (writes ? pwrite(memoryFd_, local + offset, length, at)
                   : pread(memoryFd_, local + offset, length, at)) == static_cast<ssize_t>(length);
  };
  return move(0, head) && (tailBytes == 0 || move(head, tailBytes));
}

CopyFault copyAcross(std::span<const AnyPiece> targets, std::span<const AnyPiece> sources, size_t bytes,
                     bool ordered) {
  AnyPiece source;
  AnyPiece target;
  while (bytes > 0) {
    refill(source, sources);
    refill(target, targets);
    const bool bounces = source.process != nullptr && target.process != nullptr;
    const size_t step = std::min({source.bytes, target.bytes, bounces ? kBounceBytes : kMostAtOnce});
    bytes -= step;
    const CopyFault fault = copyPiece(target, source, step, ordered && bytes < kOrderedTail);
    if (fault != CopyFault::kNone) return fault;
    for (AnyPiece* piece : {&source, &target}) {
      piece->address += step;
      piece->bytes -= step;
    }
  }
  return CopyFault::kNone;
}

}  // namespace soft_rdma
