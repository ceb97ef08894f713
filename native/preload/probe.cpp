#include "native/preload/probe.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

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

}  // namespace soft_rdma::preload
