#pragma once

#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "native/system_call.h"

namespace soft_rdma {

// A level-triggered epoll set, made on first use. Failures are negative errnos.
class Poller {
 public:
  Poller() = default;
  Poller(const Poller&) = delete;
  Poller& operator=(const Poller&) = delete;
  ~Poller() {
    if (fd_ >= 0) close(fd_);
  }

  // A descriptor that is readable while a member is.
  int descriptor() {
    if (fd_ < 0) fd_ = systemCall([] { return epoll_create1(EPOLL_CLOEXEC); });
    return fd_;
  }

  int add(int fd) {
    if (descriptor() < 0) return fd_;
    epoll_event event{};
    event.events = EPOLLIN;
    event.data.fd = fd;
    const int result = systemCall([&] { return epoll_ctl(fd_, EPOLL_CTL_ADD, fd, &event); });
    return result == -EEXIST ? 0 : result;
  }

  // Changes what a member is reported for.
  void change(int fd, bool input, bool room) const {
    epoll_event event{};
    event.events = (input ? EPOLLIN : 0U) | (room ? EPOLLOUT : 0U);
    event.data.fd = fd;
    epoll_ctl(fd_, EPOLL_CTL_MOD, fd, &event);
  }

  // Closing is not enough while a copy of the descriptor lives, in a message or in a child that is starting.
  void remove(int fd) const {
    if (fd_ >= 0) epoll_ctl(fd_, EPOLL_CTL_DEL, fd, nullptr);
  }

  // Fills `fds` with members that are readable or hung up, without waiting. Returns how many.
  int readable(std::span<int32_t> fds) {
    if (fd_ < 0 || fds.empty()) return 0;
    events_.resize(std::min(fds.size(), kMaxEvents));
    const int count =
        systemCall([&] { return epoll_wait(fd_, events_.data(), static_cast<int>(events_.size()), 0); });
    for (int i = 0; i < count; i++) fds[i] = events_[i].data.fd;
    return count;
  }

 private:
  static constexpr size_t kMaxEvents = 65536;

  int fd_ = -1;
  std::vector<epoll_event> events_;
};

}  // namespace soft_rdma
