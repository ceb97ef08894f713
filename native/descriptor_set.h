#pragma once

#include <unistd.h>

#include <unordered_set>

namespace soft_rdma {

// The descriptors that one thread's JavaScript holds by number. Only these can be used or closed through the
// addon, and whatever is left closes with the thread.
class DescriptorSet {
 public:
  DescriptorSet() = default;
  DescriptorSet(const DescriptorSet&) = delete;
  DescriptorSet& operator=(const DescriptorSet&) = delete;
  ~DescriptorSet() {
    for (const int fd : members_) ::close(fd);
  }

  // Takes ownership and returns `fd`. A negative errno passes through.
  int adopt(int fd) {
    if (fd >= 0) members_.insert(fd);
    return fd;
  }

  [[nodiscard]] bool contains(int fd) const { return members_.contains(fd); }

  // Does nothing to a descriptor that is not a member.
  void close(int fd) {
    if (members_.erase(fd) != 0) ::close(fd);
  }

 private:
  std::unordered_set<int> members_;
};

}  // namespace soft_rdma
