#include "native/copy/copy_queue.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "native/copy/copy_sge.h"

namespace soft_rdma {
namespace {

enum Operation : uint8_t { kCopy, kOrdered, kStaging, kFetchAdd, kCompareSwap };

// Added to an operation, whose `bytes` then counts its rows.
constexpr uint32_t kRows = 8;

bool hasRows(uint32_t operation) { return operation - kRows <= kCompareSwap; }

bool isAtomic(uint32_t operation) { return operation == kFetchAdd || operation == kCompareSwap; }

bool isAligned(const uint8_t* word) { return reinterpret_cast<uintptr_t>(word) % sizeof(uint64_t) == 0; }

// Returns the old value. These builtins are full barriers on arm64 too.
uint64_t apply(uint32_t operation, uint8_t* bytes, const CopyQueue::Operands operands) {
  auto* word = reinterpret_cast<uint64_t*>(bytes);
  return operation == kFetchAdd ? __sync_fetch_and_add(word, operands.compareOrAdd)
                                : __sync_val_compare_and_swap(word, operands.compareOrAdd, operands.swap);
}

}  // namespace

uint32_t CopyQueue::addPolicy(std::unique_ptr<CopyPolicy> policy) {
  auto place = std::ranges::find(policies_, std::unique_ptr<CopyPolicy>());
  if (place == policies_.end()) place = policies_.emplace(place);
  *place = std::move(policy);
  return static_cast<uint32_t>(place - policies_.begin());
}

void CopyQueue::run() {
  const uint32_t cellsInUse = cells_->header.cellsInUse;
  if (cellsInUse > kCells) {
    refuse();
    return;
  }
  CopyPolicy* const chosen = policy(cells_->header.policy);
  const Cell* const end = cells_.get() + cellsInUse;
  // JavaScript reads a peer's indexes with plain loads. On arm64 the copies must not read ahead of those.
  std::atomic_thread_fence(std::memory_order_acquire);

  for (const Cell* cell = cells_.get() + 1; cell < end;) {
    if (order_.isFenced()) cell = runTinyCopies(cell, end, chosen);
    if (cell < end) cell = runCommand(cell, end, chosen);
  }
  order_.fence();
  slots_.forgetLocations();
  std::atomic_thread_fence(std::memory_order_release);
}

// Most commands are tiny copies of one span to another, which need no lists and no decision. Runs them up to
// the first command that is anything else, a bad one included, and returns where that starts.
[[gnu::always_inline]] inline const CopyQueue::Cell* CopyQueue::runTinyCopies(const Cell* cell,
                                                                              const Cell* end,
                                                                              CopyPolicy* policy) {
  Slots& slots = slots_;
  size_t countedBytes = 0;
  for (; end - cell >= 3; cell += 3) {
    const uint32_t operation = cell->command.operation;
    const size_t bytes = cell->command.bytes;
    if (operation > kStaging || cell->command.sources != 1 || cell->command.targets != 1 ||
        bytes >= CopyPolicy::kTinyBytes) [[unlikely]]
      break;
    const Span& from = cell[1].span;
    const Span& to = cell[2].span;
    Piece source;
    Piece target;
    if (from.bytes < bytes || to.bytes < bytes ||
        !slots.resolve(from.slot, from.offset, from.bytes, source) ||
        !slots.resolve(to.slot, to.offset, to.bytes, target)) [[unlikely]]
      break;
    if (operation != kStaging) countedBytes += bytes;
    copyCached(target.data, source.data, bytes, operation == kOrdered);
  }
  if (policy != nullptr) policy->countCached(countedBytes);
  return cell;
}

// Returns where the next command starts.
[[gnu::noinline]] const CopyQueue::Cell* CopyQueue::runCommand(const Cell* cell, const Cell* end,
                                                               CopyPolicy* policy) {
  const Command command = cell->command;
  const size_t spans = size_t{command.sources} + command.targets;
  const size_t operands = isAtomic(command.operation % kRows) ? 1 : 0;
  const size_t cells = 1 + spans + (hasRows(command.operation) ? (1 + operands) * command.bytes : operands);
  if (cells > static_cast<size_t>(end - cell)) {
    refuse();
    return end;
  }
  if (hasRows(command.operation)) {
    if (!runRows(command, cell + 1, policy) && !runForeignRows(command, cell + 1)) refuse();
    return cell + cells;
  }
  if (pieces_.size() < spans) pieces_.resize(spans);
  const bool done =
      isAtomic(command.operation) ? runAtomic(command, cell + 1) : runCopy(command, cell + 1, policy);
  if (!done && !runForeign(command, cell + 1)) refuse();
  return cell + cells;
}

// Checks every span, and cuts the list to `bytes`. False if a span is bad or the list holds less.
[[gnu::always_inline]] inline bool CopyQueue::resolve(const Cell* cell, std::span<Piece> pieces,
                                                      size_t bytes) {
  for (Piece& piece : pieces) {
    const Span& span = cell++->span;
    if (!slots_.resolve(span.slot, span.offset, span.bytes, piece)) return false;
    piece.bytes = std::min(piece.bytes, bytes);
    bytes -= piece.bytes;
  }
  return bytes == 0;
}

[[gnu::always_inline]] inline void CopyQueue::copy(std::span<const Piece> targets,
                                                   std::span<const Piece> sources, size_t bytes, bool ordered,
                                                   CopyPolicy* policy) {
  const CachelessKernel* kernel = policy != nullptr ? policy->choose(targets, sources, bytes) : nullptr;
  if (kernel == nullptr && sources.size() == 1 && targets.size() == 1 && order_.isFenced() &&
      bytes < Mapping::kPrefaultBytes) {
    copyCached(targets[0].data, sources[0].data, bytes, ordered);
  } else {
    copySge(targets, sources, bytes, kernel, ordered, order_);
  }
}

[[gnu::always_inline]] inline bool CopyQueue::runCopy(const Command& command, const Cell* spans,
                                                      CopyPolicy* policy) {
  const auto sources = std::span(pieces_).first(command.sources);
  const auto targets = std::span(pieces_).subspan(command.sources, command.targets);
  if (command.operation > kStaging || !resolve(spans, sources, command.bytes) ||
      !resolve(spans + command.sources, targets, command.bytes)) {
    return false;
  }
  copy(targets, sources, command.bytes, command.operation == kOrdered,
       command.operation == kStaging ? nullptr : policy);
  return true;
}

// Stops at the first row that leaves a span.
bool CopyQueue::runRows(const Command& command, const Cell* spans, CopyPolicy* policy) {
  Piece from;
  Piece to;
  if (command.sources != 1 || command.targets != 1 ||
      !slots_.resolve(spans[0].span.slot, spans[0].span.offset, spans[0].span.bytes, from) ||
      !slots_.resolve(spans[1].span.slot, spans[1].span.offset, spans[1].span.bytes, to)) {
    return false;
  }
  const uint32_t operation = command.operation % kRows;
  if (isAtomic(operation)) return runAtomicRows(command, spans + 2, to, from);
  const bool ordered = operation == kOrdered;
  if (operation == kStaging) policy = nullptr;
  size_t tinyBytes = 0;
  size_t done = 0;
  for (; done < command.bytes; ++done) {
    const Row row = spans[2 + done].row;
    const size_t source = row.source;
    const size_t target = row.target;
    if (source + row.bytes > from.bytes || target + row.bytes > to.bytes) [[unlikely]]
      break;
    if (row.bytes < CopyPolicy::kTinyBytes && order_.isFenced()) [[likely]] {
      copyCached(to.data + target, from.data + source, row.bytes, ordered);
      tinyBytes += row.bytes;
    } else {
      const Piece sourcePart = from.part(source, row.bytes);
      const Piece targetPart = to.part(target, row.bytes);
      copy({&targetPart, 1}, {&sourcePart, 1}, row.bytes, ordered, policy);
    }
  }
  if (policy != nullptr) policy->countCached(tinyBytes);
  return done == command.bytes;
}

bool CopyQueue::runAtomicRows(const Command& command, const Cell* rows, const Piece& to, const Piece& from) {
  order_.fence();
  for (size_t done = 0; done < command.bytes; ++done) {
    const Row row = rows[2 * done].row;
    uint64_t old = 0;
    if (row.source + sizeof old > from.bytes || row.target + sizeof old > to.bytes ||
        !isAligned(from.data + row.source)) [[unlikely]]
      return false;
    old = apply(command.operation % kRows, from.data + row.source, rows[2 * done + 1].operands);
    std::memcpy(to.data + row.target, &old, sizeof old);
  }
  return true;
}

bool CopyQueue::runAtomic(const Command& command, const Cell* spans) {
  uint64_t old = 0;
  if (command.sources != 1 || spans->span.bytes != sizeof old) return false;
  const auto source = std::span(pieces_).first(1);
  const auto targets = std::span(pieces_).subspan(1, command.targets);
  if (!resolve(spans, source, sizeof old) || !resolve(spans + 1, targets, targets.empty() ? 0 : sizeof old) ||
      !isAligned(source[0].data)) {
    return false;
  }

  order_.fence();
  old = apply(command.operation, source[0].data, spans[1 + command.targets].operands);
  const auto* result = reinterpret_cast<const uint8_t*>(&old);
  for (const Piece& target : targets) {
    moveBytes(target.data, result, target.bytes);
    result += target.bytes;
  }
  return true;
}

// Runs rows of copies to or from another process. False if the command names none, or is bad.
[[gnu::noinline]] bool CopyQueue::runForeignRows(const Command& command, const Cell* spans) {
  const uint32_t operation = command.operation % kRows;
  AnyPiece from;
  AnyPiece to;
  if (isAtomic(operation) || command.sources != 1 || command.targets != 1 || command.bytes > kMostExtents ||
      !slots_.resolveAny(spans[0].span.slot, spans[0].span.offset, spans[0].span.bytes, from) ||
      !slots_.resolveAny(spans[1].span.slot, spans[1].span.offset, spans[1].span.bytes, to) ||
      (from.process == nullptr && to.process == nullptr)) {
    return false;
  }
  std::array<RowAcross, kMostExtents> rows;
  for (size_t index = 0; index < command.bytes; ++index) {
    const Row row = spans[2 + index].row;
    if (size_t{row.source} + row.bytes > from.bytes || size_t{row.target} + row.bytes > to.bytes)
      return false;
    rows[index] = {.target = row.target, .source = row.source, .bytes = row.bytes};
  }
  order_.fence();
  cells_->header.fault = copyRowsAcross(to, from, {rows.data(), command.bytes}, operation == kOrdered);
  return true;
}

// Runs a command that names memory of another process. False if it names none, or is bad.
[[gnu::noinline]] bool CopyQueue::runForeign(const Command& command, const Cell* spans) {
  const bool atomic = isAtomic(command.operation);
  if (command.operation > kCompareSwap || (atomic && (command.sources != 1 || spans->span.bytes != 8)))
    return false;
  anyPieces_.resize(size_t{command.sources} + command.targets);
  const auto sources = std::span(anyPieces_).first(command.sources);
  const auto targets = std::span(anyPieces_).subspan(command.sources);
  const size_t bytes = atomic ? sizeof(uint64_t) : command.bytes;
  const size_t targetBytes = atomic && targets.empty() ? 0 : bytes;
  const auto resolveAll = [&](std::span<AnyPiece> pieces, size_t left) {
    for (AnyPiece& piece : pieces) {
      const Span& span = spans++->span;
      if (!slots_.resolveAny(span.slot, span.offset, span.bytes, piece)) return false;
      piece.bytes = std::min(piece.bytes, left);
      left -= piece.bytes;
    }
    return left == 0;
  };
  if (!resolveAll(sources, bytes) || !resolveAll(targets, targetBytes) ||
      std::ranges::none_of(anyPieces_, [](const AnyPiece& piece) { return piece.process != nullptr; })) {
    return false;
  }

  order_.fence();
  CopyFault fault = CopyFault::kNone;
  if (atomic) {
    // Atomic only among the requests that this thread runs.
    const Operands operands = spans->operands;
    uint64_t old = 0;
    uint64_t next = 0;
    const AnyPiece before{.address = reinterpret_cast<uintptr_t>(&old), .bytes = bytes};
    const AnyPiece after{.address = reinterpret_cast<uintptr_t>(&next), .bytes = bytes};
    bool done = copyAcross({&before, 1}, sources, bytes, false) == CopyFault::kNone;
    next = command.operation == kFetchAdd ? old + operands.compareOrAdd : operands.swap;
    if (done && (command.operation == kFetchAdd || old == operands.compareOrAdd))
      done = copyAcross(sources, {&after, 1}, bytes, false) == CopyFault::kNone;
    fault = done ? copyAcross(targets, {&before, 1}, targetBytes, false) : CopyFault::kSource;
  } else {
    fault = copyAcross(targets, sources, bytes, command.operation == kOrdered);
  }
  if (fault != CopyFault::kNone) cells_->header.fault = static_cast<uint32_t>(fault);
  return true;
}

}  // namespace soft_rdma
