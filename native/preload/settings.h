#pragma once

#include <cstddef>

namespace soft_rdma::preload {

// What `soft-rdma run` put in the environment. Both are empty outside a run.
struct Settings {
  static constexpr size_t kMaxFolder = 512;
  // Holds the run's /sys and /dev.
  char folder[kMaxFolder];
  // The device's abstract socket.
  char socket[100];
};

const Settings& settings();

}  // namespace soft_rdma::preload
