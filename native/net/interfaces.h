#pragma once

// What the host knows of its addresses and routes. None of it needs netlink, which sandboxes often refuse.

#include <string>
#include <vector>

#include "native/net/gid.h"

namespace soft_rdma {

struct LocalAddress {
  Gid gid;
  // The name of the interface, or an IPv4 address's own label.
  std::string label;
};

struct Interface {
  // A negative errno, if the rest is unknown.
  int error;
  // 0 for an IPv4 address whose label does not tell.
  unsigned index;
  int mtu;
  bool running;
};

std::vector<LocalAddress> localAddresses();

// The interface that holds an address, asked through any open socket of its family. `zone` may be empty, or
// an interface's name or number.
Interface findInterface(int socket, const Gid& gid, const std::string& zone);

// The MTU of the route between two addresses, with what ICMP has taught it, or a negative errno.
int routeMtu(const Gid& from, const Gid& to, unsigned scope);

}  // namespace soft_rdma
