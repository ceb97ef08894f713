#pragma once

#include <sys/types.h>

namespace soft_rdma {

// Tells whether the other end of a Unix socket belongs to our user. Make it while descriptors are left.
class PeerUser {
 public:
  PeerUser();

  // False also where the kernel gives no way to tell.
  [[nodiscard]] bool isUs(int socket) const;

 private:
  // What every user reads as whom our user namespace does not map.
  uid_t overflowUid_;
  bool mapsEveryUser_;
};

}  // namespace soft_rdma
