#pragma once

#include <unistd.h>

#include <memory>
#include <unordered_map>
#include <utility>

namespace soft_rdma {

class UdpSocket;

// The descriptors that one thread's JavaScript holds by number. Only these can be used or closed through the
// addon, and whatever is left closes with the thread.
class DescriptorSet {
 public:
  DescriptorSet() = default;
  DescriptorSet(const DescriptorSet&) = delete;
  DescriptorSet& operator=(const DescriptorSet&) = delete;
  ~DescriptorSet() {
    for (const auto& member : members_) ::close(member.first);
  }

  // Takes ownership and returns `fd`. A negative errno passes through.
  int adopt(int fd, std::shared_ptr<UdpSocket> socket = nullptr) {
    if (fd >= 0) members_.emplace(fd, std::move(socket));
    return fd;
  }

  [[nodiscard]] bool contains(int fd) const { return members_.contains(fd); }

  // Null unless `fd` was adopted with one.
  [[nodiscard]] UdpSocket* udpSocket(int fd) const {
    const auto member = members_.find(fd);
    return member == members_.end() ? nullptr : member->second.get();
  }

  // Does nothing to a descriptor that is not a member.
  void close(int fd) {
    if (members_.erase(fd) != 0) ::close(fd);
  }

 private:
  std::unordered_map<int, std::shared_ptr<UdpSocket>> members_;
};

}  // namespace soft_rdma
