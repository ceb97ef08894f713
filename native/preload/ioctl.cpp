#include <cerrno>
#include <cstdarg>

#include "native/preload/next.h"

namespace soft_rdma::preload {

constexpr unsigned long kRdmaVerbsIoctl = 0xc0181b01;

// libibverbs falls back on write(), which we serve, only after ENOTTY. The kernel says that; qemu-user
// says ENOSYS.
SOFT_RDMA_HOOK(int, ioctl, int fd, unsigned long request, ...) {
  va_list list;
  va_start(list, request);
  void* argument = va_arg(list, void*);
  va_end(list);
  const int result = next_ioctl()(fd, request, argument);
  if (result < 0 && errno == ENOSYS && request == kRdmaVerbsIoctl) errno = ENOTTY;
  return result;
}

}  // namespace soft_rdma::preload
