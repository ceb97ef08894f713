#pragma once

#include <sys/socket.h>

#include <cerrno>

namespace soft_rdma {

// Repeats a call that a signal interrupted. Returns its result, or a negative errno.
template <typename Call>
int systemCall(Call call) {
  for (;;) {
    const auto result = call();
    if (result >= 0) return static_cast<int>(result);
    if (errno != EINTR) return -errno;
  }
}

template <typename Value>
int setSocketOption(int fd, int level, int name, const Value& value) {
  return systemCall([&] { return setsockopt(fd, level, name, &value, sizeof value); });
}

// Only a privileged process may use `forcedName`; others get as much as the system's limit allows.
inline void growSocketBuffer(int fd, int forcedName, int name, int bytes) {
  if (setSocketOption(fd, SOL_SOCKET, forcedName, bytes) < 0) setSocketOption(fd, SOL_SOCKET, name, bytes);
}

}  // namespace soft_rdma
