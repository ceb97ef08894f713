#include "native/shm/channel.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <climits>
#include <cstddef>
#include <cstring>

#include "native/system_call.h"

namespace soft_rdma::channel {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr int kSendBufferBytes = 4 << 20;

int widen(int fd) {
  if (fd >= 0) growSocketBuffer(fd, SO_SNDBUFFORCE, SO_SNDBUF, kSendBufferBytes);
  return fd;
}

// A new socket, once `attach` has bound or connected it to the name.
template <typename Attach>
int openNamed(std::string_view name, Attach attach) {
  const bool abstract = name.starts_with('\0');
  if (name.empty() || (!abstract && name.find('\0') != std::string_view::npos)) return -EINVAL;
  sockaddr_un address{};
  const size_t nameBytes = name.size() + (abstract ? 0 : 1);
  if (nameBytes > sizeof address.sun_path) return -ENAMETOOLONG;
  address.sun_family = AF_UNIX;
  name.copy(address.sun_path, name.size());
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + nameBytes);

  const int fd = systemCall([] { return socket(AF_UNIX, SOCK_SEQPACKET | kFlags, 0); });
  if (fd < 0) return fd;
  const int error = systemCall([&] { return attach(fd, reinterpret_cast<const sockaddr*>(&address), size); });
  if (error == 0) return fd;
  close(fd);
  return error;
}

// A message with room for exactly one descriptor, so that the kernel closes any others.
struct Message {
  Message(void* data, size_t length) : bytes{data, length} {
    header.msg_iov = &bytes;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;

  cmsghdr& rights() { return *reinterpret_cast<cmsghdr*>(control.data()); }

  iovec bytes;
  alignas(cmsghdr) std::array<uint8_t, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

int listen(std::string_view name) {
  return openNamed(name, [](int fd, const sockaddr* address, socklen_t size) {
    // The kernel lowers the backlog to its limit.
    return bind(fd, address, size) < 0 ? -1 : ::listen(fd, INT_MAX);
  });
}

int accept(int listener) {
  return widen(systemCall([&] { return accept4(listener, nullptr, nullptr, kFlags); }));
}

int connect(std::string_view name) { return widen(openNamed(name, ::connect)); }

int pair(std::array<int, 2>& ends) {
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | kFlags, 0, ends.data()) < 0) return -errno;
  for (const int fd : ends) widen(fd);
  return 0;
}

int send(int fd, std::span<const uint8_t> message, int attachedFd) {
  if (message.empty()) return -EINVAL;
  Message outgoing(const_cast<uint8_t*>(message.data()), message.size());
  if (attachedFd < 0) {
    outgoing.header.msg_controllen = 0;
  } else {
    cmsghdr& rights = outgoing.rights();
    rights.cmsg_len = CMSG_LEN(sizeof attachedFd);
    rights.cmsg_level = SOL_SOCKET;
    rights.cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(&rights), &attachedFd, sizeof attachedFd);
  }
  return systemCall([&] { return sendmsg(fd, &outgoing.header, MSG_NOSIGNAL); });
}

int receive(int fd, std::span<uint8_t> into, int& attachedFd) {
  attachedFd = -1;
  Message incoming(into.data(), into.size());
  const auto read = [&] { return recvmsg(fd, &incoming.header, MSG_CMSG_CLOEXEC); };
  int length = systemCall(read);
  // A peer that left messages unread causes one reset, ahead of what it had sent.
  if (length == -ECONNRESET) length = systemCall(read);
  if (length < 0) return length;
  cmsghdr& rights = incoming.rights();
  if (rights.cmsg_len == CMSG_LEN(sizeof attachedFd) && rights.cmsg_type == SCM_RIGHTS) {
    std::memcpy(&attachedFd, CMSG_DATA(&rights), sizeof attachedFd);
  }
  if ((incoming.header.msg_flags & MSG_TRUNC) != 0) length = -EMSGSIZE;
  if (length <= 0 && attachedFd >= 0) {
    close(attachedFd);
    attachedFd = -1;
  }
  return length;
}

bool hungUp(int fd) {
  pollfd request{fd, POLLRDHUP, 0};
  return systemCall([&] { return poll(&request, 1, 0); }) > 0;
}

bool hasUnread(int fd) {
  int bytes = 0;
  // While the kernel frees the last message, it counts one byte for it.
  return ioctl(fd, SIOCOUTQ, &bytes) == 0 && bytes > 1;
}

void shutDown(int fd) { shutdown(fd, SHUT_RDWR); }

uint64_t descriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

}  // namespace soft_rdma::channel
