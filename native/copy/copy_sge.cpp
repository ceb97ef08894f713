#include "native/copy/copy_sge.h"

#include <algorithm>

#include "native/copy/second_core.h"

namespace soft_rdma {
namespace {

// Calls `visit(part, at)` for the parts of a list that make up its bytes `from` to `to`.
template <typename Visit>
[[gnu::always_inline]] inline void forEachPart(std::span<const Piece> pieces, size_t from, size_t to,
                                               Visit visit) {
  size_t start = 0;
  for (const Piece& piece : pieces) {
    const size_t first = std::max(from, start);
    const size_t end = std::min(to, start + piece.bytes);
    if (first < end) visit(piece.part(first - start, end - first), first - from);
    start += piece.bytes;
  }
}

void prefault(std::span<const Piece> pieces) {
  for (const Piece& piece : pieces) {
    if (piece.bytes >= Mapping::kPrefaultBytes && piece.slot->mapping) {
      piece.slot->mapping->prefault(piece.data, piece.bytes);
    }
  }
}

bool overlap(const Piece& one, const Piece& other) {
  const uint64_t a = one.identity();
  const uint64_t b = other.identity();
  return a < b + other.bytes && b < a + one.bytes;
}

// The pieces are equally long.
void copyPiece(const Piece& target, const Piece& source, const CachelessKernel* kernel, StoreOrder& order) {
  const bool large = target.bytes >= kSecondCoreBytes && !target.slot->movable && !source.slot->movable;
  if ((kernel == nullptr && !large) || overlap(target, source)) {
    moveBytes(target.data, source.data, target.bytes);
    return;
  }
  if (large) {
    // The other core has to see what this one has stored.
    order.fence();
    copyWithSecondCore(kernel, target.data, source.data, target.bytes);
  } else {
    copyCacheless(*kernel, target.data, source.data, target.bytes);
  }
  if (kernel != nullptr) order.noteCacheless();
}

void copyBody(std::span<const Piece> targets, std::span<const Piece> sources, size_t bytes,
              const CachelessKernel* kernel, StoreOrder& order) {
  const Piece* target = targets.data();
  const Piece* source = sources.data();
  size_t written = 0;
  size_t read = 0;
  while (bytes != 0) {
    for (; written == target->bytes; written = 0) ++target;
    for (; read == source->bytes; read = 0) ++source;
    const size_t step = std::min({bytes, target->bytes - written, source->bytes - read});
    copyPiece(target->part(written, step), source->part(read, step), kernel, order);
    written += step;
    read += step;
    bytes -= step;
  }
}

}  // namespace

void moveAskew(uint8_t* target, const uint8_t* source, size_t bytes) {
  // Steps from the front would overwrite the source. memmove goes backwards then, and with no `rep movsb`.
  const size_t step = distance(source, target) < bytes ? bytes : kStringMoveBytes;
  for (size_t at = 0; at < bytes; at += step)
    std::memmove(target + at, source + at, std::min(step, bytes - at));
}

void copySge(std::span<const Piece> targets, std::span<const Piece> sources, size_t bytes,
             const CachelessKernel* kernel, bool ordered, StoreOrder& order) {
  if (ordered && kernel == nullptr) order.fence();
  if (!order.isFenced()) {
    order.fenceIfTouched(sources);
    order.fenceIfTouched(targets);
  }
  if (bytes >= Mapping::kPrefaultBytes) {
    prefault(sources);
    prefault(targets);
  }
  if (!ordered) {
    copyBody(targets, sources, bytes, kernel, order);
    return;
  }

  // The tail is read first, as an overlapping body could overwrite it.
  const size_t body = bytes - std::min(bytes, kTailBytes);
  uint8_t tail[kTailBytes] = {};
  forEachPart(sources, body, bytes,
              [&](const Piece& part, size_t at) { copyTail(tail + at, part.data, part.bytes); });
  copyBody(targets, sources, body, kernel, order);
  forEachPart(targets, body, bytes, [&](const Piece& part, size_t at) { order.land(part, tail + at); });
}

}  // namespace soft_rdma
