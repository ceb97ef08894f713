#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

// Non-blocking Unix SOCK_SEQPACKET sockets. A name that starts with NUL is abstract. Failures are negative
// errnos.
namespace soft_rdma::channel {

int listen(std::string_view name);
int accept(int listener);
int connect(std::string_view name);
int pair(std::array<int, 2>& ends);

// Sends one message and, unless it is -1, a copy of `attachedFd`. An empty one would read as end of file:
// -EINVAL.
int send(int fd, std::span<const uint8_t> message, int attachedFd);

// The length of one message, or 0 at end of file. One that does not fit is dropped with -EMSGSIZE.
// `attachedFd` gets the first descriptor that it carried, or -1, as it also does when the process has no room
// for one.
int receive(int fd, std::span<uint8_t> into, int& attachedFd);

bool hungUp(int fd);
// Whether anything that we sent still waits at the other end.
bool hasUnread(int fd);
// The other end reads end of file, as after a close.
void shutDown(int fd);
// RLIMIT_NOFILE, which also bounds the descriptors that all of a user's processes have waiting in sockets.
uint64_t descriptorLimit();

}  // namespace soft_rdma::channel
