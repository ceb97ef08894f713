#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace soft_rdma {

// Finds, from any thread, which of some disjoint ranges holds an address. A Range has base() and bytes().
template <typename Range>
class AddressIndex {
 public:
  // Never destroyed: Workers may still be running while the process exits.
  static AddressIndex& shared() {
    static auto* index = new AddressIndex();
    return *index;
  }

  void add(const std::shared_ptr<Range>& range) {
    const std::scoped_lock lock(mutex_);
    ranges_[range->base()] = range;
  }

  void remove(const Range& range) {
    const std::scoped_lock lock(mutex_);
    ranges_.erase(range.base());
  }

  std::shared_ptr<Range> containing(const uint8_t* address) {
    // Declared before the lock: if this is the last reference, its destructor calls remove.
    std::shared_ptr<Range> range;
    const std::scoped_lock lock(mutex_);
    const auto above = ranges_.upper_bound(address);
    if (above != ranges_.begin()) range = std::prev(above)->second.lock();
    if (!range) return nullptr;
    const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(range->base());
    return offset < range->bytes() ? range : nullptr;
  }

 private:
  std::mutex mutex_;
  std::map<const uint8_t*, std::weak_ptr<Range>> ranges_;
};

}  // namespace soft_rdma
