#pragma once

#include <optional>
#include <string>

#include "native/net/gid.h"

namespace soft_rdma {

// Spelled out because the oldest C library that we build against lacks them.
inline constexpr int kBindToInterfaceIndex = 62;
inline constexpr int kUdpNoCheck6Rx = 102;
inline constexpr int kUdpSegment = 103;
inline constexpr int kUdpGro = 104;

struct UdpRequest {
  // Port 0 asks for a free one.
  UdpEndpoint local;
  // To receive on the interface of `local`, instead of that address itself.
  std::optional<Gid> group;
  bool offload;
  // Chooses among the interfaces that hold `local`, unless it is empty.
  std::string zone;
};

struct BoundUdp {
  // The caller's to close, or a negative errno.
  int fd;
  // The destination of all that arrives: the local address or the group.
  UdpEndpoint endpoint;
  unsigned interfaceIndex;
  int interfaceMtu;
  int receiveBufferBytes;
  bool isGroup;
  bool canSegment;
};

BoundUdp openUdp(const UdpRequest& request);

}  // namespace soft_rdma
