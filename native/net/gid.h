#pragma once

#include <netinet/in.h>

#include <array>
#include <cstdint>
#include <cstring>

namespace soft_rdma {

// An IPv6 address, or an IPv4 address as ::ffff:a.b.c.d.
struct Gid {
  static constexpr std::array<uint8_t, 12> kIpv4Prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

  std::array<uint8_t, 16> bytes;

  static Gid of(const in_addr& address) {
    Gid gid{};
    std::memcpy(gid.bytes.data(), kIpv4Prefix.data(), kIpv4Prefix.size());
    std::memcpy(&gid.bytes[kIpv4Prefix.size()], &address, sizeof address);
    return gid;
  }

  static Gid of(const in6_addr& address) {
    Gid gid{};
    std::memcpy(gid.bytes.data(), &address, sizeof address);
    return gid;
  }

  [[nodiscard]] bool isIpv4() const {
    return std::memcmp(bytes.data(), kIpv4Prefix.data(), kIpv4Prefix.size()) == 0;
  }

  [[nodiscard]] in_addr ipv4() const {
    in_addr address{};
    std::memcpy(&address, &bytes[kIpv4Prefix.size()], sizeof address);
    return address;
  }

  [[nodiscard]] in6_addr ipv6() const {
    in6_addr address{};
    std::memcpy(&address, bytes.data(), sizeof address);
    return address;
  }

  bool operator==(const Gid& other) const {
    return std::memcmp(bytes.data(), other.bytes.data(), bytes.size()) == 0;
  }
};

struct UdpEndpoint {
  Gid gid;
  uint16_t port;

  bool operator==(const UdpEndpoint&) const = default;
};

// A sockaddr of either family.
union SocketAddress {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;

  // The kernel looks at `scope` only where the address needs one.
  static SocketAddress of(const UdpEndpoint& endpoint, unsigned scope) {
    SocketAddress address{};
    if (endpoint.gid.isIpv4()) {
      address.v4 = {AF_INET, htons(endpoint.port), endpoint.gid.ipv4(), {}};
    } else {
      address.v6 = {AF_INET6, htons(endpoint.port), 0, endpoint.gid.ipv6(), scope};
    }
    return address;
  }

  [[nodiscard]] bool isIpv4() const { return any.sa_family == AF_INET; }
  [[nodiscard]] socklen_t size() const { return isIpv4() ? sizeof v4 : sizeof v6; }

  [[nodiscard]] UdpEndpoint endpoint() const {
    if (isIpv4()) return {Gid::of(v4.sin_addr), ntohs(v4.sin_port)};
    return {Gid::of(v6.sin6_addr), ntohs(v6.sin6_port)};
  }
};

}  // namespace soft_rdma
