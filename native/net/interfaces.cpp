#include "native/net/interfaces.h"

#include <net/if.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <charconv>
#include <cstdio>
#include <string_view>

#include "native/system_call.h"

namespace soft_rdma {
namespace {

int openProbe(bool ipv4) {
  return systemCall([&] { return socket(ipv4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
}

void addIpv4(int socket, std::vector<LocalAddress>& addresses) {
  ifconf list{};
  if (ioctl(socket, SIOCGIFCONF, &list) < 0) return;
  std::vector<ifreq> entries(list.ifc_len / sizeof(ifreq));
  list.ifc_req = entries.data();
  if (entries.empty() || ioctl(socket, SIOCGIFCONF, &list) < 0) return;
  entries.resize(list.ifc_len / sizeof(ifreq));
  for (const ifreq& entry : entries) {
    addresses.push_back(
        {Gid::of(reinterpret_cast<const sockaddr_in*>(&entry.ifr_addr)->sin_addr), entry.ifr_name});
  }
}

// A line is 32 hex digits, four numbers and the interface's name.
void addIpv6(std::vector<LocalAddress>& addresses) {
  FILE* file = std::fopen("/proc/self/net/if_inet6", "re");
  if (file == nullptr) return;
  std::array<char, 33> digits{};
  std::array<char, IFNAMSIZ> name{};
  while (std::fscanf(file, "%32s %*s %*s %*s %*s %15s", digits.data(), name.data()) == 2) {
    Gid gid{};
    for (size_t i = 0; i < gid.bytes.size(); i++)
      std::from_chars(&digits[2 * i], &digits[(2 * i) + 2], gid.bytes[i], 16);
    addresses.push_back({gid, name.data()});
  }
  static_cast<void>(std::fclose(file));
}

Interface describe(int socket, std::string_view name) {
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  Interface found{};
  if (ioctl(socket, SIOCGIFINDEX, &request) < 0) return {-errno, 0, 0, false};
  found.index = request.ifr_ifindex;
  if (ioctl(socket, SIOCGIFMTU, &request) < 0) return {-errno, 0, 0, false};
  found.mtu = request.ifr_mtu;
  if (ioctl(socket, SIOCGIFFLAGS, &request) < 0) return {-errno, 0, 0, false};
  found.running = (request.ifr_flags & IFF_RUNNING) != 0;
  return found;
}

Interface findIpv4(int socket, const Gid& gid) {
  std::vector<LocalAddress> addresses;
  addIpv4(socket, addresses);
  for (const LocalAddress& address : addresses) {
    if (address.gid != gid) continue;
    if (const Interface found = describe(socket, address.label); found.error != -ENODEV) return found;
    // The label names no interface. A multicast route from the address leaves by the one that holds it.
    const int mtu = routeMtu(gid, Gid::of(in_addr{htonl(INADDR_ALLHOSTS_GROUP)}), 0);
    return {mtu < 0 ? -ENETDOWN : 0, 0, mtu, mtu >= 0};
  }
  // The loopback interface holds its whole subnet, bar the broadcast address.
  const in_addr_t host = ntohl(gid.ipv4().s_addr);
  if (host >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET && (~host & IN_CLASSA_HOST) != 0)
    return describe(socket, "lo");
  return {-EADDRNOTAVAIL, 0, 0, false};
}

}  // namespace

std::vector<LocalAddress> localAddresses() {
  std::vector<LocalAddress> addresses;
  if (const int socket = openProbe(true); socket >= 0) {
    addIpv4(socket, addresses);
    close(socket);
  }
  addIpv6(addresses);
  return addresses;
}

Interface findInterface(int socket, const Gid& gid, const std::string& zone) {
  if (gid.isIpv4()) return findIpv4(socket, gid);
  std::vector<LocalAddress> addresses;
  addIpv6(addresses);
  for (const LocalAddress& address : addresses) {
    if (address.gid != gid) continue;
    const Interface found = describe(socket, address.label);
    if (zone.empty() || zone == address.label || zone == std::to_string(found.index)) return found;
  }
  return {-EADDRNOTAVAIL, 0, 0, false};
}

int routeMtu(const Gid& from, const Gid& to, unsigned scope) {
  const int socket = openProbe(from.isIpv4());
  if (socket < 0) return socket;
  const SocketAddress source = SocketAddress::of({from, 0}, scope);
  const SocketAddress target = SocketAddress::of({to, 1}, scope);
  int mtu = 0;
  socklen_t size = sizeof mtu;
  const bool found = bind(socket, &source.any, source.size()) == 0 &&
                     connect(socket, &target.any, target.size()) == 0 &&
                     getsockopt(socket, from.isIpv4() ? IPPROTO_IP : IPPROTO_IPV6,
                                from.isIpv4() ? IP_MTU : IPV6_MTU, &mtu, &size) == 0;
  const int result = found ? mtu : -errno;
  close(socket);
  return result;
}

}  // namespace soft_rdma
