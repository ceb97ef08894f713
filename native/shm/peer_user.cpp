#include "native/shm/peer_user.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace soft_rdma {
namespace {

// SO_PEERPIDFD (Linux 6.5) and pidfd_send_signal are newer than the headers that releases are built with.
constexpr int kPeerPidFd = 77;
constexpr long kPidFdSendSignal = 424;
constexpr uid_t kUsualOverflowUid = 65534;

// The numbers that a file starts with. None if it cannot be read.
std::vector<uint64_t> numbersIn(const char* path) {
  std::array<char, 4096> text{};
  if (FILE* file = std::fopen(path, "re")) {
    text[std::fread(text.data(), 1, text.size() - 1, file)] = '\0';
    static_cast<void>(std::fclose(file));
  }
  std::vector<uint64_t> numbers;
  for (char *at = text.data(), *end = nullptr;; at = end) {
    const uint64_t number = std::strtoull(at, &end, 10);
    if (end == at) return numbers;
    numbers.push_back(number);
  }
}

uid_t readOverflowUid() {
  const auto numbers = numbersIn("/proc/sys/kernel/overflowuid");
  return numbers.empty() ? kUsualOverflowUid : static_cast<uid_t>(numbers[0]);
}

bool readMapsEveryUser() {
  constexpr const char* kMap = "/proc/self/uid_map";
  // A kernel without user namespaces has no such file.
  if (access(kMap, F_OK) != 0) return errno == ENOENT && access("/proc/self/status", F_OK) == 0;
  // Each line is: first id inside, first id outside, count.
  const auto numbers = numbersIn(kMap);
  uint64_t mapped = 0;
  for (size_t count = 2; count < numbers.size(); count += 3) mapped += numbers[count];
  return mapped == UINT32_MAX;
}

// To permit a signal the kernel compares true user ids, whatever they read as here. Signal 0 only asks. A
// process id would not do: the one that made the socket may have ended, and left its id to one of ours.
bool maySignal(int socket, pid_t peer) {
  int process = -1;
  socklen_t size = sizeof process;
  if (getsockopt(socket, SOL_SOCKET, kPeerPidFd, &process, &size) != 0) {
    return errno == ENOPROTOOPT && peer == getpid();
  }
  const bool permitted = syscall(kPidFdSendSignal, process, 0, nullptr, 0) == 0;
  close(process);
  return permitted;
}

}  // namespace

PeerUser::PeerUser() : overflowUid_(readOverflowUid()), mapsEveryUser_(readMapsEveryUser()) {}

bool PeerUser::isUs(int socket) const {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid()) return false;
  return peer.uid != overflowUid_ || mapsEveryUser_ || maySignal(socket, peer.pid);
}

}  // namespace soft_rdma
