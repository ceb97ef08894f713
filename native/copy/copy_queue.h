#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "native/copy/copy_policy.h"
#include "native/copy/slots.h"
#include "native/copy/store_order.h"

namespace soft_rdma {

// The commands that one thread's JavaScript writes and `run` carries out. lib/base/native-types.ts has the
// format. Nothing in the cells is trusted.
class CopyQueue {
 public:
  static constexpr uint32_t kCells = 32768;

  struct Header {
    uint32_t cellsInUse;
    uint32_t policy;
    uint32_t refused;
    // A CopyFault, once memory of another process could not be reached. After rows in such memory, how many
    // of them landed.
    uint32_t fault;
  };
  struct Command {
    uint32_t operation;
    uint32_t sources;
    uint32_t targets;
    uint32_t bytes;
  };
  struct Span {
    uint32_t slot;
    uint32_t bytes;
    double offset;
  };
  struct Operands {
    uint64_t compareOrAdd;
    uint64_t swap;
  };
  // The offsets lie within the command's two spans. An atomic's row is followed by its operands.
  struct Row {
    uint32_t target;
    uint32_t source;
    uint32_t bytes;
  };
  union Cell {
    Header header;
    Command command;
    Span span;
    Operands operands;
    Row row;
  };
  static_assert(sizeof(Cell) == 16);

  CopyQueue(Slots& slots, std::shared_ptr<Cell> cells) : slots_(slots), cells_(std::move(cells)) {}

  uint32_t addPolicy(std::unique_ptr<CopyPolicy> policy);
  // Null unless `id` names a policy.
  [[nodiscard]] CopyPolicy* policy(uint32_t id) const {
    return id < policies_.size() ? policies_[id].get() : nullptr;
  }
  void removePolicy(uint32_t id) { policies_.at(id).reset(); }

  void run();

 private:
  const Cell* runTinyCopies(const Cell* cell, const Cell* end, CopyPolicy* policy);
  const Cell* runCommand(const Cell* cell, const Cell* end, CopyPolicy* policy);
  bool resolve(const Cell* cell, std::span<Piece> pieces, size_t bytes);
  bool runCopy(const Command& command, const Cell* spans, CopyPolicy* policy);
  void copy(std::span<const Piece> targets, std::span<const Piece> sources, size_t bytes, bool ordered,
            CopyPolicy* policy);
  bool runRows(const Command& command, const Cell* spans, CopyPolicy* policy);
  bool runAtomicRows(const Command& command, const Cell* rows, const Piece& to, const Piece& from);
  bool runAtomic(const Command& command, const Cell* spans);
  bool runForeignRows(const Command& command, const Cell* spans);
  bool runForeign(const Command& command, const Cell* spans);
  void refuse() { ++cells_->header.refused; }

  Slots& slots_;
  std::shared_ptr<Cell> cells_;
  std::vector<std::unique_ptr<CopyPolicy>> policies_;
  // The current command's spans. They are checked and kept here, where no copy can change them.
  std::vector<Piece> pieces_;
  std::vector<AnyPiece> anyPieces_;
  StoreOrder order_;
};

}  // namespace soft_rdma
