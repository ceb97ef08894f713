#pragma once

#include <sys/stat.h>

#include "native/preload/protocol.h"

// The descriptors that stand for the device's files.
namespace soft_rdma::preload {

// As `open` does: a descriptor, or -1 with errno set.
int openDeviceFile(FileKind kind, int flags);

// Corrects the result of fstat, since libibverbs and librdmacm insist on a character device.
void disguise(int fd, struct stat& status);

}  // namespace soft_rdma::preload
