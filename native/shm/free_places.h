#pragma once

#include <cstddef>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace soft_rdma {

// The unused ranges of an arena. Neighbours merge, and a request gets the smallest range that holds it.
class FreePlaces {
 public:
  std::optional<size_t> take(size_t bytes) {
    const auto fit = bySize_.lower_bound({bytes, 0});
    if (fit == bySize_.end()) return std::nullopt;
    const auto [length, offset] = *fit;
    remove(byOffset_.find(offset));
    if (length > bytes) insert(offset + bytes, length - bytes);
    return offset;
  }

  void give(size_t offset, size_t bytes) {
    if (const auto after = byOffset_.find(offset + bytes); after != byOffset_.end()) bytes += remove(after);
    if (const auto above = byOffset_.lower_bound(offset); above != byOffset_.begin()) {
      const auto before = std::prev(above);
      if (before->first + before->second == offset) {
        offset = before->first;
        bytes += remove(before);
      }
    }
    insert(offset, bytes);
  }

 private:
  using Lengths = std::map<size_t, size_t>;

  void insert(size_t offset, size_t length) {
    byOffset_.emplace(offset, length);
    bySize_.emplace(length, offset);
  }

  size_t remove(Lengths::iterator place) {
    const auto [offset, length] = *place;
    bySize_.erase({length, offset});
    byOffset_.erase(place);
    return length;
  }

  Lengths byOffset_;
  std::set<std::pair<size_t, size_t>> bySize_;
};

}  // namespace soft_rdma
