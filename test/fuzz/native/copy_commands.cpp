// Any cells in the copy queue: it refuses the same commands as a byte-by-byte model, and leaves the same
// memory.

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <optional>

#include "native/copy/copy_queue.h"
#include "test/fuzz/native/support.h"

using namespace soft_rdma;

namespace {

using Cell = CopyQueue::Cell;
using Memory = std::vector<uint8_t>;

// Of slots 1 and up. The odd ones are movable.
constexpr std::array<size_t, 4> kSlotBytes{2048, 1501, 0, 24};

bool hasRows(uint32_t operation) { return operation >= 8 && operation <= 12; }

bool isAtomic(uint32_t operation) { return operation % 8 == 3 || operation % 8 == 4; }

// The queue takes the nearest whole offset. Negative if there is none.
double offsetOf(const Cell& cell) {
  return cell.span.offset >= -0.25 ? std::nearbyint(cell.span.offset) : -1;
}

class Movable : public MovableMemory {
 public:
  explicit Movable(Memory& memory) : memory_(memory) {}
  [[nodiscard]] std::span<uint8_t> locate() const override { return memory_; }

 private:
  Memory& memory_;
};

class Model {
 public:
  explicit Model(const std::vector<Memory>& slots) {
    for (const Memory& memory : slots) slots_.emplace_back(memory.begin(), memory.end());
  }

  // Returns how many commands were refused.
  uint32_t run(std::span<const Cell> cells) {
    uint32_t refused = 0;
    while (!cells.empty()) {
      const CopyQueue::Command command = cells.front().command;
      const size_t operands = isAtomic(command.operation) ? 1 : 0;
      const bool atomic = operands == 1 && command.operation < 8;
      const bool rows = hasRows(command.operation);
      const size_t count =
          size_t{1} + command.sources + command.targets + (rows ? (1 + operands) * command.bytes : operands);
      if (count > cells.size()) return refused + 1;
      const auto sources = cells.subspan(1, command.sources);
      const auto targets = cells.subspan(1 + command.sources, command.targets);
      const bool done = atomic ? runAtomic(command, sources, targets, cells[count - 1].operands)
                        : rows ? runRows(command, cells.subspan(1, count - 1))
                               : command.operation < 3 && copy(sources, targets, command.bytes);
      if (!done) refused++;
      cells = cells.subspan(count);
    }
    return refused;
  }

  [[nodiscard]] bool matches(const std::vector<Memory>& slots) const {
    const auto same = [](int model, uint8_t real) { return model == kUnknown || model == real; };
    for (size_t i = 0; i < slots.size(); i++) {
      if (!std::equal(slots_[i].begin(), slots_[i].end(), slots[i].begin(), same)) return false;
    }
    return true;
  }

 private:
  using Places = std::vector<int*>;
  static constexpr int kUnknown = -1;

  std::optional<Places> resolve(std::span<const Cell> spans, size_t bytes) {
    Places places;
    for (const Cell& cell : spans) {
      const uint32_t slot = cell.span.slot;
      const uint32_t length = cell.span.bytes;
      const double offset = offsetOf(cell);
      if (slot == 0 || slot > slots_.size() || offset < 0 ||
          offset + length > double(slots_[slot - 1].size())) {
        return std::nullopt;
      }
      for (size_t i = 0; i < length && places.size() < bytes; i++)
        places.push_back(&slots_[slot - 1][size_t(offset) + i]);
    }
    return places.size() == bytes ? std::optional(places) : std::nullopt;
  }

  static bool overlap(Places places, const Places& more) {
    places.insert(places.end(), more.begin(), more.end());
    std::sort(places.begin(), places.end());
    return std::adjacent_find(places.begin(), places.end()) != places.end();
  }

  bool copy(std::span<const Cell> sources, std::span<const Cell> targets, size_t bytes) {
    const auto from = resolve(sources, bytes);
    const auto to = resolve(targets, bytes);
    if (!from || !to) return false;
    // Only a copy of one span to one span promises a result when they overlap.
    const bool defined = sources.size() + targets.size() == 2 || !overlap(*from, *to);
    std::vector<int> values;
    for (const int* place : *from) values.push_back(defined ? *place : kUnknown);
    for (size_t i = 0; i < bytes; i++) *(*to)[i] = values[i];
    return true;
  }

  bool runRows(const CopyQueue::Command& command, std::span<const Cell> cells) {
    if (command.sources != 1 || command.targets != 1 || !resolve(cells.first(2), 0)) return false;
    const bool atomic = isAtomic(command.operation);
    for (size_t at = 2; at < cells.size(); at += atomic ? 2 : 1) {
      auto [target, source, bytes] = cells[at].row;
      if (atomic) bytes = 8;
      std::array<Cell, 2> spans{cells[0], cells[1]};
      if (size_t{source} + bytes > spans[0].span.bytes || size_t{target} + bytes > spans[1].span.bytes)
        return false;
      spans[0].span = {spans[0].span.slot, bytes, offsetOf(spans[0]) + source};
      spans[1].span = {spans[1].span.slot, bytes, offsetOf(spans[1]) + target};
      const auto from = std::span(spans).first(1);
      const auto to = std::span(spans).last(1);
      if (!(atomic ? runAtomic(command, from, to, cells[at + 1].operands) : copy(from, to, bytes)))
        return false;
    }
    return true;
  }

  bool runAtomic(const CopyQueue::Command& command, std::span<const Cell> sources,
                 std::span<const Cell> targets, CopyQueue::Operands operands) {
    const auto word = resolve(sources, 8);
    const auto to = resolve(targets, targets.empty() ? 0 : 8);
    if (!word || !to || sources.size() != 1 || sources[0].span.bytes != 8 ||
        std::fmod(offsetOf(sources[0]), 8) != 0) {
      return false;
    }
    const bool known =
        std::none_of(word->begin(), word->end(), [](const int* place) { return *place == kUnknown; });
    uint64_t old = 0;
    for (size_t i = 0; i < 8; i++) old |= uint64_t{uint8_t(*(*word)[i])} << (8 * i);
    const uint64_t swapped = old == operands.compareOrAdd ? operands.swap : old;
    const auto store = [&](const Places& places, uint64_t value) {
      for (size_t i = 0; i < places.size(); i++) *places[i] = known ? uint8_t(value >> (8 * i)) : kUnknown;
    };
    store(*word, command.operation % 8 == 3 ? old + operands.compareOrAdd : swapped);
    store(*to, old);
    return true;
  }

  std::vector<std::vector<int>> slots_;
};

// Mostly commands of the right shape, with raw cells among them.
std::vector<Cell> consumeCells(FuzzedDataProvider& input) {
  const auto upTo = [&](uint32_t most) { return input.ConsumeIntegralInRange<uint32_t>(0, most); };
  std::vector<Cell> cells(1);
  while (input.remaining_bytes() != 0 && cells.size() < 300) {
    if (upTo(7) == 7) {
      input.ConsumeData(&cells.emplace_back(), sizeof(Cell));
      continue;
    }
    if (upTo(7) == 7) {
      const uint32_t count = upTo(5);
      const uint32_t operation = 8 + upTo(4);
      cells.push_back({.command = {operation, 1, 1, count}});
      for (int i = 0; i < 2; i++) cells.push_back({.span = {upTo(4), upTo(1500), double(upTo(600))}});
      for (uint32_t i = 0; i < (isAtomic(operation) ? 2 : 1) * count; i++)
        cells.push_back({.row = {upTo(600), upTo(600), upTo(600)}});
      continue;
    }
    const uint32_t operation = upTo(5);
    const CopyQueue::Command command{operation, upTo(3), upTo(3), upTo(1100)};
    cells.push_back({.command = command});
    for (uint32_t i = 0; i < command.sources + command.targets; i++) {
      if (upTo(15) == 15) {
        input.ConsumeData(&cells.emplace_back(), sizeof(Cell));
      } else {
        cells.push_back(
            {.span = {upTo(5), input.ConsumeBool() ? command.bytes : upTo(1100), double(upTo(2100))}});
      }
    }
  }
  return cells;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  std::vector<Memory> memories(kSlotBytes.begin(), kSlotBytes.end());
  Slots slots;
  uint32_t noise = 1;
  for (size_t i = 0; i < memories.size(); i++) {
    for (uint8_t& byte : memories[i]) byte = (noise *= 0x9e3779b1) >> 24;
    slots.add(i % 2 == 0 ? Slot{.movable = std::make_shared<Movable>(memories[i])}
                         : Slot{.bytes = memories[i]});
  }

  const auto mode = input.PickValueInArray({CopyMode::kAdaptive, CopyMode::kCacheless, CopyMode::kMemcpy});
  const auto& kernel = cachelessKernels()[input.ConsumeIntegral<uint8_t>() % cachelessKernels().size()];
  const auto policy = input.ConsumeIntegralInRange<uint32_t>(0, 1);
  // A copy has no spare capacity, so a read past the cells in use is caught.
  const std::vector<Cell> grown = consumeCells(input);
  const auto cells = std::make_shared<std::vector<Cell>>(grown);
  cells->front().header = {uint32_t(cells->size()), policy, 0};

  Model model(memories);
  const uint32_t refused = model.run(std::span(*cells).subspan(1));
  CopyQueue queue(slots, {cells, cells->data()});
  queue.addPolicy(std::make_unique<CopyPolicy>(mode, kernel, 4096, 128));
  queue.run();
  assert(cells->front().header.refused == refused);
  assert(model.matches(memories));
  return 0;
}
