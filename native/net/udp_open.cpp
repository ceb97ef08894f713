#include "native/net/udp_open.h"

#include <unistd.h>

#include <chrono>
#include <cstring>
#include <initializer_list>

#include "native/net/interfaces.h"
#include "native/system_call.h"

namespace soft_rdma {
namespace {

constexpr int kReceiveBufferBytes = 8 << 20;
constexpr int kSendBufferBytes = 4 << 20;
// From 0xc000 up, a RoCE source port only spreads flows over paths, and is no place to reply to.
constexpr unsigned kFirstFreePort = 0x8000;
constexpr unsigned kFreePorts = 0xc000 - kFirstFreePort;
// Answers to this one go to the well-known port, for the sake of Broadcom's driver.
constexpr unsigned kBnxtPort = 0x8cd1;

int firstError(std::initializer_list<int> results) {
  for (const int result : results) {
    if (result < 0) return result;
  }
  return 0;
}

// qemu-user lacks some options that only repeat what the bound address says.
int ifKnown(int result) { return result == -ENOPROTOOPT ? 0 : result; }

int configureIpv4(const BoundUdp& bound, const Gid& local) {
  const auto set = [&](int name, const auto& value) {
    return setSocketOption(bound.fd, IPPROTO_IP, name, value);
  };
  const ip_mreqn membership{bound.endpoint.gid.ipv4(), local.ipv4(), static_cast<int>(bound.interfaceIndex)};
  return firstError({
      // On an unconnected socket this makes the IPv4 id, which the ICRC covers, start at 0 in every datagram.
      set(IP_MTU_DISCOVER, int{IP_PMTUDISC_DO}),
      // An unconnected socket otherwise hears nothing of ICMP errors.
      set(IP_RECVERR, 1),
      set(IP_RECVTOS, 1),
      set(IP_RECVTTL, 1),
      ifKnown(set(IP_MULTICAST_ALL, 0)),
      bound.isGroup ? set(IP_ADD_MEMBERSHIP, membership) : ifKnown(set(IP_MULTICAST_IF, membership)),
  });
}

int configureIpv6(const BoundUdp& bound) {
  const auto set = [&](int name, const auto& value) {
    return setSocketOption(bound.fd, IPPROTO_IPV6, name, value);
  };
  // An IPv6 member otherwise hears its group on every interface. Linux before 5.7 refuses this to plain
  // users.
  if (bound.isGroup) setSocketOption(bound.fd, SOL_SOCKET, kBindToInterfaceIndex, bound.interfaceIndex);
  const ipv6_mreq membership{bound.endpoint.gid.ipv6(), bound.interfaceIndex};
  return firstError({
      set(IPV6_MTU_DISCOVER, int{IPV6_PMTUDISC_DO}),
      set(IPV6_RECVERR, 1),
      set(IPV6_RECVTCLASS, 1),
      set(IPV6_RECVHOPLIMIT, 1),
      bound.isGroup ? set(IPV6_ADD_MEMBERSHIP, membership) : set(IPV6_MULTICAST_IF, bound.interfaceIndex),
      // RoCE senders leave the UDP checksum 0.
      setSocketOption(bound.fd, IPPROTO_UDP, kUdpNoCheck6Rx, 1),
  });
}

int bindPort(const BoundUdp& bound) {
  const SocketAddress address = SocketAddress::of(bound.endpoint, bound.interfaceIndex);
  return systemCall([&] { return bind(bound.fd, &address.any, address.size()); });
}

int bindFreePort(BoundUdp& bound) {
  const auto start = static_cast<unsigned>(std::chrono::steady_clock::now().time_since_epoch().count());
  int result = -EADDRINUSE;
  for (unsigned tried = 0; tried < kFreePorts && result == -EADDRINUSE; tried++) {
    bound.endpoint.port = static_cast<uint16_t>(kFirstFreePort + ((start + tried) % kFreePorts));
    if (bound.endpoint.port != kBnxtPort) result = bindPort(bound);
  }
  return result;
}

int setUp(const UdpRequest& request, BoundUdp& bound) {
  const Gid& local = request.local.gid;
  if (bound.endpoint.gid.isIpv4() != local.isIpv4()) return -EAFNOSUPPORT;
  const Interface interface = findInterface(bound.fd, local, request.zone);
  if (interface.error < 0) return interface.error;
  bound.interfaceIndex = interface.index;
  bound.interfaceMtu = interface.mtu;
  if (const int error = local.isIpv4() ? configureIpv4(bound, local) : configureIpv6(bound); error < 0)
    return error;
  if (bound.isGroup) setSocketOption(bound.fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (request.offload) {
    // A kernel without GSO would ignore the request on a send, so ask it here.
    bound.canSegment = setSocketOption(bound.fd, IPPROTO_UDP, kUdpSegment, 0) == 0;
    setSocketOption(bound.fd, IPPROTO_UDP, kUdpGro, 1);
  }
  growSocketBuffer(bound.fd, SO_RCVBUFFORCE, SO_RCVBUF, kReceiveBufferBytes);
  growSocketBuffer(bound.fd, SO_SNDBUFFORCE, SO_SNDBUF, kSendBufferBytes);
  socklen_t size = sizeof bound.receiveBufferBytes;
  if (getsockopt(bound.fd, SOL_SOCKET, SO_RCVBUF, &bound.receiveBufferBytes, &size) < 0) return -errno;
  return request.local.port == 0 ? bindFreePort(bound) : bindPort(bound);
}

}  // namespace

BoundUdp openUdp(const UdpRequest& request) {
  BoundUdp bound{};
  bound.endpoint = {request.group.value_or(request.local.gid), request.local.port};
  bound.isGroup = request.group.has_value();
  const int family = request.local.gid.isIpv4() ? AF_INET : AF_INET6;
  bound.fd = systemCall([&] { return socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (bound.fd < 0) return bound;
  if (const int error = setUp(request, bound); error < 0) {
    close(bound.fd);
    bound.fd = error;
  }
  return bound;
}

}  // namespace soft_rdma
