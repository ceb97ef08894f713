#include "native/preload/probe.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace soft_rdma::preload {
namespace {

// Linux has had these since 5.14.
constexpr int kPopulateRead = 22;
constexpr int kPopulateWrite = 23;

bool isMapped(uint64_t address, uint64_t end, bool forWriting) {
  FILE* maps = std::fopen("/proc/self/maps", "re");
  if (maps == nullptr) return false;
  char* line = nullptr;
  size_t room = 0;
  while (address < end && getline(&line, &room, maps) > 0) {
    // START-END rwxp
    char* rest = nullptr;
    const uint64_t from = std::strtoull(line, &rest, 16);
    const uint64_t to = std::strtoull(rest + 1, &rest, 16);
    if (to <= address) continue;
    if (from > address || rest[1] != 'r' || (forWriting && rest[2] != 'w')) break;
    address = to;
  }
  std::free(line);
  std::fclose(maps);
  return address >= end;
}

}  // namespace

bool isAccessible(uint64_t address, uint64_t length, bool forWriting) {
  const uint64_t end = address + length;
  if (end < address) return false;
  const int advice = forWriting ? kPopulateWrite : kPopulateRead;
  const uint64_t start = address - address % getpagesize();
  if (syscall(SYS_madvise, start, 0, advice) != 0) return isMapped(address, end, forWriting);
  return syscall(SYS_madvise, start, end - start, advice) == 0;
}

bool isRunnable(pid_t thread) {
  char text[64] = {};
  std::snprintf(text, sizeof text, "/proc/self/task/%d/stat", thread);
  const long fd = syscall(SYS_openat, AT_FDCWD, text, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  const long length = syscall(SYS_read, fd, text, sizeof text - 1);
  syscall(SYS_close, fd);
  // ID (NAME) STATE
  const char* nameEnd = length > 0 ? std::strrchr(text, ')') : nullptr;
  return nameEnd != nullptr && std::strncmp(nameEnd, ") R", 3) == 0;
}

}  // namespace soft_rdma::preload
