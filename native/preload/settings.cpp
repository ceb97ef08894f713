#include "native/preload/settings.h"

#include <atomic>
#include <cstdlib>
#include <cstring>

namespace soft_rdma::preload {
namespace {

Settings kept;
std::atomic<bool> isKept;

template <size_t kRoom>
void keep(const char* name, char (&into)[kRoom]) {
  const char* value = secure_getenv(name);
  if (value != nullptr && std::strlen(value) < kRoom) std::memcpy(into, value, std::strlen(value) + 1);
}

// Before the program can start a thread or clear its environment.
[[gnu::constructor]] void keepEarly() { settings(); }

}  // namespace

const Settings& settings() {
  if (!isKept.load(std::memory_order_acquire)) {
    keep("SOFT_RDMA_RUN", kept.folder);
    keep("SOFT_RDMA_DEVICE", kept.socket);
    isKept.store(kept.folder[0] != 0, std::memory_order_release);
  }
  return kept;
}

}  // namespace soft_rdma::preload
