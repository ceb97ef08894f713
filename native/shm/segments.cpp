#include "native/shm/segments.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "native/shm/address_index.h"

namespace soft_rdma {

struct Segment {
  uint64_t id = 0;
  // -1 once the last allocation has gone.
  int fd = -1;
  std::shared_ptr<Mapping> mapping;
  size_t usedBytes = 0;
  size_t allocations = 0;
  // How many allocations touch each page. Only arenas keep count.
  std::vector<uint16_t> pageUsers;
};

namespace {

constexpr size_t kArenaBytes = size_t{64} << 20;
constexpr size_t kLargestInArena = size_t{16} << 20;
constexpr size_t kAlignment = 64;
constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

struct Heap {
  // Guards the heap, its segments and their allocations.
  std::mutex mutex;
  uint64_t lastId = 0;
  std::unordered_map<uint64_t, int> descriptors;
  std::shared_ptr<Segment> arena;
};

// Never destroyed: Workers may still be running while the process exits.
Heap& heap() {
  static auto* instance = new Heap();
  return *instance;
}

// The kernel accounts for a memfd only as it is touched, and then answers with the out-of-memory killer.
bool couldEverFit(size_t bytes) {
  struct sysinfo system {};
  return sysinfo(&system) != 0 || bytes / system.mem_unit <= system.totalram + system.totalswap;
}

std::shared_ptr<Segment> createSegment(size_t bytes) {
  auto segment = std::make_shared<Segment>();
  const int fd = memfd_create("soft-rdma", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (fd < 0) return nullptr;
  if (ftruncate(fd, static_cast<off_t>(bytes)) == 0 && fcntl(fd, F_ADD_SEALS, kSeals) == 0) {
    segment->mapping = Mapping::ofFile(fd);
  }
  if (!segment->mapping) {
    const int error = errno;
    close(fd);
    errno = error;
    return nullptr;
  }
  segment->id = ++heap().lastId;
  segment->fd = fd;
  heap().descriptors.emplace(segment->id, fd);
  return segment;
}

std::shared_ptr<Segment> createOwnSegment(size_t bytes) {
  if (bytes > kLargestInArena && !couldEverFit(bytes)) {
    errno = ENOMEM;
    return nullptr;
  }
  auto segment = createSegment(roundUp(bytes, pageBytes()));
  // Has an effect only where the kernel offers huge pages for shared memory.
  if (segment && bytes > kLargestInArena) madvise(segment->mapping->base(), bytes, MADV_HUGEPAGE);
  return segment;
}

// The current arena, with `usedBytes` moved to where `bytes` fit.
std::shared_ptr<Segment> arenaWithRoom(size_t bytes) {
  if (auto arena = heap().arena) {
    const size_t start = roundUp(arena->usedBytes, bytes >= pageBytes() ? pageBytes() : kAlignment);
    if (start + bytes <= kArenaBytes) {
      arena->usedBytes = start;
      return arena;
    }
  }
  auto arena = createSegment(kArenaBytes);
  if (!arena) return nullptr;
  arena->pageUsers.resize(kArenaBytes / pageBytes());
  heap().arena = arena;
  return arena;
}

void closeSegment(Segment& segment) {
  heap().descriptors.erase(segment.id);
  close(std::exchange(segment.fd, -1));
  if (heap().arena.get() == &segment) heap().arena.reset();
}

struct Pages {
  size_t first;
  size_t end;
};

Pages pagesOf(size_t offset, size_t bytes) {
  return {.first = offset / pageBytes(), .end = (offset + bytes - 1) / pageBytes() + 1};
}

void countUsers(Segment& segment, Pages pages, int change) {
  if (segment.pageUsers.empty()) return;
  for (size_t page = pages.first; page < pages.end; ++page) segment.pageUsers[page] += change;
}

// Only the first and last page of an allocation can have other users.
void punchUnused(const Segment& arena, Pages pages) {
  if (arena.pageUsers[pages.first] != 0) ++pages.first;
  if (arena.pageUsers[pages.end - 1] != 0) --pages.end;
  if (pages.first >= pages.end) return;
  fallocate(arena.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(pages.first * pageBytes()),
            static_cast<off_t>((pages.end - pages.first) * pageBytes()));
}

void leave(Segment& segment, Pages pages) {
  countUsers(segment, pages, -1);
  if (!segment.pageUsers.empty()) punchUnused(segment, pages);
  if (--segment.allocations == 0) closeSegment(segment);
}

}  // namespace

Allocation::Allocation(std::shared_ptr<Segment> segment, size_t offset, size_t bytes)
    : segment_(std::move(segment)), offset_(offset), bytes_(bytes) {}

std::shared_ptr<Allocation> Allocation::make(size_t bytes, bool alone) {
  bytes = roundUp(std::max<size_t>(bytes, 1), kAlignment);
  std::unique_lock lock(heap().mutex);
  auto segment = alone || bytes > kLargestInArena ? createOwnSegment(bytes) : arenaWithRoom(bytes);
  if (!segment) return nullptr;
  const size_t offset = segment->usedBytes;
  segment->usedBytes += bytes;
  ++segment->allocations;
  countUsers(*segment, pagesOf(offset, bytes), 1);
  lock.unlock();

  std::shared_ptr<Allocation> allocation(new Allocation(std::move(segment), offset, bytes));
  AddressIndex<Allocation>::shared().add(allocation);
  return allocation;
}

std::shared_ptr<Allocation> Allocation::containing(const uint8_t* address) {
  return AddressIndex<Allocation>::shared().containing(address);
}

Allocation::~Allocation() {
  AddressIndex<Allocation>::shared().remove(*this);
  const std::scoped_lock lock(heap().mutex);
  if (!discarded_) {
    if (!kept_) leave(*segment_, pagesOf(offset_, bytes_));
    if (kept_ && --segment_->allocations == 0) closeSegment(*segment_);
    // Discarded neighbours keep the addresses, but must not keep the memfd.
    if (segment_->fd < 0 && segment_.use_count() > 1) segment_->mapping->release();
  } else if (segment_->fd >= 0) {
    // A stale view may have touched the pages since.
    punchUnused(*segment_, pagesOf(offset_, bytes_));
  }
}

void Allocation::discard() {
  const std::scoped_lock lock(heap().mutex);
  if (std::exchange(discarded_, true)) return;
  leave(*segment_, pagesOf(offset_, bytes_));
  if (segment_->fd < 0) segment_->mapping->release();
}

void Allocation::keepPages() {
  const std::scoped_lock lock(heap().mutex);
  kept_ = true;
}

uint8_t* Allocation::base() const { return segment_->mapping->base() + offset_; }

uint64_t Allocation::segmentId() const {
  const std::scoped_lock lock(heap().mutex);
  return discarded_ ? 0 : segment_->id;
}

int openSegment(uint64_t id) {
  const std::scoped_lock lock(heap().mutex);
  const auto found = heap().descriptors.find(id);
  if (found == heap().descriptors.end()) return -ENOENT;
  const int fd = fcntl(found->second, F_DUPFD_CLOEXEC, 0);
  return fd < 0 ? -errno : fd;
}

bool segmentLives(uint64_t id) {
  const std::scoped_lock lock(heap().mutex);
  return heap().descriptors.contains(id);
}

std::shared_ptr<Mapping> importSegment(int fd) {
  const int seals = fcntl(fd, F_GET_SEALS);
  if (seals < 0) return nullptr;
  if ((seals & kSeals) != kSeals) {
    errno = EPERM;
    return nullptr;
  }
  struct stat status {};
  if (fstat(fd, &status) != 0) return nullptr;
  if (!couldEverFit(static_cast<size_t>(status.st_size))) {
    errno = ENOMEM;
    return nullptr;
  }
  return Mapping::ofFile(fd);
}

}  // namespace soft_rdma
