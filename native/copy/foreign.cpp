#include "native/copy/foreign.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>
#include <vector>

namespace soft_rdma {
namespace {

// Bytes between two other processes pass through a buffer that stays in the L2 cache.
constexpr size_t kBounceBytes = size_t{256} << 10;
// One system call moves a little under 2 GiB at most.
constexpr size_t kMostAtOnce = size_t{1} << 30;
constexpr size_t kOrderedTail = 8;

// The kernel copies one iovec after another, but the bytes of each in any order. On x64 that keeps their
// stores in order even when only our side is split, and it is the other side's iovecs that cost a page
// lookup.
#ifdef __x86_64__
constexpr bool kLocalSplitOrders = true;
#else
constexpr bool kLocalSplitOrders = false;
#endif

uint8_t* pointerTo(uint64_t address) {
  return reinterpret_cast<uint8_t*>(address);  // NOLINT(performance-no-int-to-ptr)
}

uint8_t* bounceBuffer() {
  thread_local std::vector<uint8_t> bounce(kBounceBytes);
  return bounce.data();
}

size_t tailOf(const ForeignExtent& extent, bool ordered) {
  return ordered && extent.bytes > kOrderedTail ? kOrderedTail : 0;
}

class IoVector {
 public:
  // Unless `apart`, it joins an entry that it follows in memory.
  void add(uint8_t* base, size_t bytes, bool apart) {
    if (bytes == 0) return;
    if (apart || count_ == 0 || base != end_) entries_[count_++] = {base, 0};
    entries_[count_ - 1].iov_len += bytes;
    end_ = base + bytes;
  }
  [[nodiscard]] const iovec* data() const { return entries_.data(); }
  [[nodiscard]] size_t size() const { return count_; }

 private:
  std::array<iovec, 2 * kMostExtents> entries_;
  size_t count_ = 0;
  uint8_t* end_ = nullptr;
};

CopyFault copyPiece(const AnyPiece& target, const AnyPiece& source, size_t bytes, bool ordered) {
  uint8_t* local = pointerTo(source.process == nullptr ? source.address : target.address);
  if (source.process != nullptr && target.process != nullptr) local = bounceBuffer();
  const ForeignExtent from{source.address, local, bytes};
  const ForeignExtent to{target.address, local, bytes};
  if (source.process != nullptr && source.process->read({&from, 1}) == 0) return CopyFault::kSource;
  if (target.process != nullptr)
    return target.process->write({&to, 1}, ordered) == 0 ? CopyFault::kTarget : CopyFault::kNone;
  if (local != pointerTo(target.address)) std::memmove(pointerTo(target.address), local, bytes);
  return CopyFault::kNone;
}

// With one read and one write at most, so between two other processes the rows have to fit the bounce buffer.
size_t copyGroup(const AnyPiece& to, const AnyPiece& from, std::span<const RowAcross> rows, bool ordered) {
  std::array<ForeignExtent, kMostExtents> sources;
  std::array<ForeignExtent, kMostExtents> targets;
  uint8_t* bounce = bounceBuffer();
  size_t count = 0;
  for (const RowAcross& row : rows) {
    const uint64_t source = from.address + row.source;
    const uint64_t target = to.address + row.target;
    uint8_t* local = pointerTo(from.process == nullptr ? source : target);
    if (from.process != nullptr && to.process != nullptr) local = std::exchange(bounce, bounce + row.bytes);
    sources[count] = {source, local, row.bytes};
    targets[count++] = {target, local, row.bytes};
  }
  if (from.process != nullptr) count = from.process->read({sources.data(), count});
  return to.process != nullptr ? to.process->write({targets.data(), count}, ordered) : count;
}

// Moves on to the next piece that has bytes left.
void refill(AnyPiece& piece, std::span<const AnyPiece>& rest) {
  for (; piece.bytes == 0; rest = rest.subspan(1)) piece = rest.front();
}

}  // namespace

ForeignProcess::~ForeignProcess() {
  if (memoryFd_ >= 0) close(memoryFd_);
}

size_t ForeignProcess::transfer(bool writes, std::span<const ForeignExtent> extents, bool ordered) {
  size_t whole = 0;
  if (pid_ != 0 && execs_ == 0) {
    ssize_t moved = transferByPid(writes, extents, ordered);
    if (moved >= 0 || errno == EFAULT || errno == ENOMEM) {
      while (whole < extents.size() && (moved -= static_cast<ssize_t>(extents[whole].bytes)) >= 0) ++whole;
      return whole;
    }
    pid_ = 0;
  }
  while (whole < extents.size() && transferByFile(writes, extents[whole], ordered)) ++whole;
  return whole;
}

ssize_t ForeignProcess::transferByPid(bool writes, std::span<const ForeignExtent> extents,
                                      bool ordered) const {
  IoVector ours;
  IoVector theirs;
  for (const ForeignExtent& extent : extents) {
    const size_t tail = tailOf(extent, ordered);
    const size_t head = extent.bytes - tail;
    ours.add(extent.local, head, ordered);
    ours.add(extent.local + head, tail, ordered);
    theirs.add(pointerTo(extent.address), head, ordered && !kLocalSplitOrders);
    theirs.add(pointerTo(extent.address + head), tail, ordered && !kLocalSplitOrders);
  }
  return (writes ? process_vm_writev : process_vm_readv)(pid_, ours.data(), ours.size(), theirs.data(),
                                                         theirs.size(), 0);
}

bool ForeignProcess::transferByFile(bool writes, const ForeignExtent& extent, bool ordered) const {
  const auto move = [&](size_t offset, size_t length) {
    const auto at = static_cast<off_t>(extent.address + offset);
    return (writes ? pwrite(memoryFd_, extent.local + offset, length, at)
                   : pread(memoryFd_, extent.local + offset, length, at)) == static_cast<ssize_t>(length);
  };
  const size_t tail = tailOf(extent, ordered);
  return move(0, extent.bytes - tail) && (tail == 0 || move(extent.bytes - tail, tail));
}

size_t copyRowsAcross(const AnyPiece& to, const AnyPiece& from, std::span<const RowAcross> rows,
                      bool ordered) {
  size_t done = 0;
  while (done < rows.size()) {
    size_t end = done;
    for (size_t bytes = 0; end < rows.size() && (bytes += rows[end].bytes) <= kBounceBytes;) ++end;
    if (end > done) {
      done += copyGroup(to, from, rows.subspan(done, end - done), ordered);
      if (done < end) break;
    } else {
      const RowAcross& row = rows[done];
      const AnyPiece target{to.process, to.address + row.target, row.bytes};
      const AnyPiece source{from.process, from.address + row.source, row.bytes};
      if (copyAcross({&target, 1}, {&source, 1}, row.bytes, ordered) != CopyFault::kNone) break;
      ++done;
    }
  }
  return done;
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
