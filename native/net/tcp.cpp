#include "native/net/tcp.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "native/system_call.h"

// Sends and receives go through syscall(), as the C library's wrappers pay for thread cancellation each time.

namespace soft_rdma {
namespace {

// TCP_RTO_MAX_MS, of Linux 6.15.
constexpr int kLongestPause = 44;
constexpr size_t kMostBytes = size_t{1} << 30;

int configure(int fd, const TcpProbing& probing) {
  if (const int error = setSocketOption(fd, IPPROTO_TCP, TCP_NODELAY, 1); error < 0) return error;
  if (probing.longestPauseMs > 0) setSocketOption(fd, IPPROTO_TCP, kLongestPause, probing.longestPauseMs);
  if (probing.idleSeconds == 0) return 0;
  return std::min({
      setSocketOption(fd, IPPROTO_TCP, TCP_KEEPIDLE, probing.idleSeconds),
      setSocketOption(fd, IPPROTO_TCP, TCP_KEEPINTVL, probing.intervalSeconds),
      setSocketOption(fd, IPPROTO_TCP, TCP_KEEPCNT, probing.count),
      setSocketOption(fd, SOL_SOCKET, SO_KEEPALIVE, 1),
  });
}

int32_t clamped(uint32_t value) { return static_cast<int32_t>(std::min<uint32_t>(value, INT32_MAX)); }

}  // namespace

int duplicateTcp(int fd, const TcpProbing& probing) {
  const int copy = systemCall([&] { return fcntl(fd, F_DUPFD_CLOEXEC, 0); });
  if (copy < 0) return copy;
  const int error = configure(copy, probing);
  if (error == 0) return copy;
  close(copy);
  return error;
}

int sendTcp(int fd, std::span<const uint8_t> bytes) {
  return systemCall([&] {
    return syscall(SYS_sendto, fd, bytes.data(), std::min(bytes.size(), kMostBytes),
                   MSG_DONTWAIT | MSG_NOSIGNAL, nullptr, 0);
  });
}

int sendTcpPieces(int fd, std::span<iovec> pieces) {
  msghdr header{};
  header.msg_iov = pieces.data();
  header.msg_iovlen = pieces.size();
  return systemCall([&] { return sendmsg(fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL); });
}

int receiveTcp(int fd, std::span<uint8_t> into) {
  return systemCall([&] {
    return syscall(SYS_recvfrom, fd, into.data(), std::min(into.size(), kMostBytes), MSG_DONTWAIT, nullptr,
                   nullptr);
  });
}

int countUntransmitted(int fd) {
  int bytes = 0;
  return ioctl(fd, SIOCOUTQNSD, &bytes) < 0 ? -errno : bytes;
}

int readTcpState(int fd, TcpState& state) {
  tcp_info info{};
  socklen_t size = sizeof info;
  int queued = 0;
  if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) < 0 || ioctl(fd, SIOCOUTQ, &queued) < 0)
    return -errno;
  state = {queued,
           clamped(info.tcpi_unacked),
           info.tcpi_probes,
           clamped(info.tcpi_last_ack_recv),
           clamped(info.tcpi_last_data_sent),
           clamped(info.tcpi_min_rtt)};
  return 0;
}

}  // namespace soft_rdma
