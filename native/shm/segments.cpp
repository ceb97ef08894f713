#include "native/shm/segments.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "native/shm/address_index.h"
#include "native/shm/free_places.h"

namespace soft_rdma {

// Each thread has arenas of its own, so that the pages that it leaves to its peers go when they let go.
struct ThreadHeap {
  // By size class, oldest first. Small buffers that last then hold no arena that large ones have left.
  std::array<std::vector<std::shared_ptr<Segment>>, 3> arenas;
  std::function<void(uint64_t)> onFreed;
};

struct Segment {
  uint64_t id = 0;
  // -1 once the last allocation has gone.
  int fd = -1;
  std::shared_ptr<Mapping> mapping;
  std::shared_ptr<ThreadHeap> home;
  size_t allocations = 0;
  // Only arenas have these. The second counts the allocations that touch each page.
  FreePlaces places;
  std::vector<uint16_t> pageUsers;

  [[nodiscard]] bool isArena() const { return !pageUsers.empty(); }
};

namespace {

constexpr size_t kArenaBytes = size_t{64} << 20;
constexpr size_t kLargestInArena = size_t{16} << 20;
constexpr size_t kLargestMedium = size_t{256} << 10;
constexpr size_t kAlignment = 64;
constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

struct Heap {
  // Guards the heaps, their segments and their allocations.
  std::mutex mutex;
  uint64_t lastId = 0;
  std::unordered_map<uint64_t, int> descriptors;
};

// Never destroyed: Workers may still be running while the process exits.
Heap& heap() {
  static auto* instance = new Heap();
  return *instance;
}

const std::shared_ptr<ThreadHeap>& threadHeap() {
  thread_local const auto instance = std::make_shared<ThreadHeap>();
  return instance;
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
  if (ftruncate(fd, static_cast<off_t>(bytes + pageBytes())) == 0 && fcntl(fd, F_ADD_SEALS, kSeals) == 0) {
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
  segment->home = threadHeap();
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

struct Place {
  std::shared_ptr<Segment> segment;
  size_t offset = 0;
};

Place placeInArena(size_t bytes) {
  const size_t sizeClass = size_t{bytes >= pageBytes()} + size_t{bytes > kLargestMedium};
  auto& arenas = threadHeap()->arenas[sizeClass];
  for (const auto& arena : arenas) {
    if (const auto offset = arena->places.take(bytes)) return {.segment = arena, .offset = *offset};
  }
  auto arena = createSegment(kArenaBytes);
  if (!arena) return {};
  arena->pageUsers.resize(kArenaBytes / pageBytes());
  arena->places.give(bytes, kArenaBytes - bytes);
  arenas.push_back(arena);
  return {.segment = arena};
}

void closeSegment(const std::shared_ptr<Segment>& segment) {
  heap().descriptors.erase(segment->id);
  close(std::exchange(segment->fd, -1));
  for (auto& arenas : segment->home->arenas) std::erase(arenas, segment);
  if (segment->home->onFreed) segment->home->onFreed(segment->id);
}

struct Pages {
  size_t first;
  size_t end;
};

Pages pagesOf(size_t offset, size_t bytes) {
  return {.first = offset / pageBytes(), .end = (offset + bytes - 1) / pageBytes() + 1};
}

void countUsers(Segment& segment, Pages pages, int change) {
  if (!segment.isArena()) return;
  for (size_t page = pages.first; page < pages.end; ++page) segment.pageUsers[page] += change;
}

}  // namespace

Allocation::Allocation(std::shared_ptr<Segment> segment, size_t offset, size_t bytes, Placement placement)
    : segment_(std::move(segment)), offset_(offset), bytes_(bytes), placement_(placement) {}

std::shared_ptr<Allocation> Allocation::make(size_t bytes, Placement placement) {
  bytes = roundUp(std::max<size_t>(bytes, 1), kAlignment);
  if (bytes >= pageBytes()) bytes = roundUp(bytes, pageBytes());
  std::unique_lock lock(heap().mutex);
  const bool ownSegment = placement == Placement::kAlone || bytes > kLargestInArena;
  auto [segment, offset] = ownSegment ? Place{.segment = createOwnSegment(bytes)} : placeInArena(bytes);
  if (!segment) return nullptr;
  ++segment->allocations;
  countUsers(*segment, pagesOf(offset, bytes), 1);
  lock.unlock();

  std::shared_ptr<Allocation> allocation(new Allocation(std::move(segment), offset, bytes, placement));
  AddressIndex<Allocation>::shared().add(allocation);
  return allocation;
}

std::shared_ptr<Allocation> Allocation::containing(const uint8_t* address) {
  return AddressIndex<Allocation>::shared().containing(address);
}

// Closing the memfd would free nothing while a peer has it mapped, or waiting in a socket. False on failure.
bool Allocation::punch() {
  Pages pages = pagesOf(offset_, bytes_);
  if (segment_->isArena()) {
    // Only the first and last page can have other users.
    if (segment_->pageUsers[pages.first] != 0) ++pages.first;
    if (segment_->pageUsers[pages.end - 1] != 0) --pages.end;
  } else if (placement_ == Placement::kAlone || segment_->mapping->hasLastingView()) {
    return false;
  }
  return pages.first >= pages.end ||
         fallocate(segment_->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                   static_cast<off_t>(pages.first * pageBytes()),
                   static_cast<off_t>((pages.end - pages.first) * pageBytes())) == 0;
}

void Allocation::leave() {
  if (--segment_->allocations != 0) return;
  closeSegment(segment_);
  // Discarded allocations keep the addresses, but must not keep the memfd.
  if (discarded_ || segment_.use_count() > 1) segment_->mapping->release();
}

Allocation::~Allocation() {
  AddressIndex<Allocation>::shared().remove(*this);
  const std::scoped_lock lock(heap().mutex);
  if (segment_->fd < 0) return;
  if (!kept_) {
    if (!discarded_) countUsers(*segment_, pagesOf(offset_, bytes_), -1);
    const bool reusable =
        placement_ == Placement::kReusable && segment_->isArena() && !segment_->mapping->hasLastingView();
    if (reusable && bytes_ < pageBytes()) std::memset(base(), 0, bytes_);
    // Also after `discard`, since a stale view may have touched the pages.
    if (punch() && reusable) {
      segment_->places.give(offset_, bytes_);
      if (bytes_ >= Mapping::kPrefaultBytes) segment_->mapping->notePagesFreed();
    }
  }
  if (!discarded_) leave();
}

void Allocation::discard() {
  const std::scoped_lock lock(heap().mutex);
  if (std::exchange(discarded_, true)) return;
  countUsers(*segment_, pagesOf(offset_, bytes_), -1);
  punch();
  leave();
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

void onSegmentFreed(std::function<void(uint64_t id)> listener) {
  const std::scoped_lock lock(heap().mutex);
  threadHeap()->onFreed = std::move(listener);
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
