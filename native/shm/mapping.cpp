#include "native/shm/mapping.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "native/shm/address_index.h"

namespace soft_rdma {
namespace {

// MADV_POPULATE_READ, which is newer than the headers that releases are built with. On a memfd it maps pages
// writable too, and unlike MADV_POPULATE_WRITE it maps 16 at a time. Kernels before 5.14 refuse it, and the
// copy then faults the pages in one by one.
constexpr int kPopulateRead = 22;

}  // namespace

size_t pageBytes() {
  static const auto bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return bytes;
}

Mapping::Mapping(uint8_t* base, size_t bytes, uint64_t identity)
    : base_(base), bytes_(bytes), identity_(identity), prefaulted_(bytes / kPrefaultBytes / 64 + 1) {}

Mapping::~Mapping() {
  AddressIndex<Mapping>::shared().remove(*this);
  munmap(base_, bytes_ + pageBytes());
}

std::shared_ptr<Mapping> Mapping::ofFile(int fd) {
  struct stat status {};
  if (fstat(fd, &status) != 0) return nullptr;
  const auto bytes = static_cast<size_t>(status.st_size);
  if (bytes <= pageBytes() || bytes % pageBytes() != 0) {
    errno = EINVAL;
    return nullptr;
  }
  // Above every real address. Two files that collide here only cost a needless fence.
  const uint64_t identity = (uint64_t{1} << 62) | ((status.st_ino & 0xfffff) << 40);
  void* base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (base == MAP_FAILED) return nullptr;
  std::shared_ptr<Mapping> mapping(new Mapping(static_cast<uint8_t*>(base), bytes - pageBytes(), identity));
  AddressIndex<Mapping>::shared().add(mapping);
  return mapping;
}

std::shared_ptr<Mapping> Mapping::containing(const uint8_t* address) {
  return AddressIndex<Mapping>::shared().containing(address);
}

void Mapping::release() {
  // Mapped elsewhere and then moved, because a MAP_FIXED that runs out of memory can leave a hole behind.
  const size_t whole = bytes_ + pageBytes();
  void* zeros =
      mmap(nullptr, whole, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (zeros == MAP_FAILED) return;
  if (mremap(zeros, whole, whole, MREMAP_MAYMOVE | MREMAP_FIXED, base_) == MAP_FAILED) munmap(zeros, whole);
}

void Mapping::noteLastingView() {
  trailer().viewed.store(1);
  __sync_synchronize();
}

bool Mapping::hasLastingView() const {
  __sync_synchronize();
  return trailer().viewed.load() != 0;
}

void Mapping::prefault(const uint8_t* address, size_t bytes) {
  const uint32_t frees = trailer().frees.load(std::memory_order_relaxed);
  if (frees != freesSeen_.load(std::memory_order_relaxed)) {
    freesSeen_.store(frees, std::memory_order_relaxed);
    for (auto& word : prefaulted_) word.store(0, std::memory_order_relaxed);
  }
  // A bit stands for the first byte of its chunk, so that no page outside the range is ever committed.
  const auto offset = static_cast<size_t>(address - base_);
  const size_t end = roundUp(offset + bytes, kPrefaultBytes) / kPrefaultBytes;
  bool untouched = false;
  for (size_t chunk = roundUp(offset, kPrefaultBytes) / kPrefaultBytes; chunk < end;) {
    const size_t count = std::min(end - chunk, 64 - chunk % 64);
    const uint64_t mask = (~uint64_t{0} >> (64 - count)) << (chunk % 64);
    auto& word = prefaulted_[chunk / 64];
    if ((word.load(std::memory_order_relaxed) & mask) != mask) {
      word.fetch_or(mask, std::memory_order_relaxed);
      untouched = true;
    }
    chunk += count;
  }
  if (!untouched) return;
  const size_t start = roundDown(offset, pageBytes());
  madvise(base_ + start, offset + bytes - start, kPopulateRead);
}

}  // namespace soft_rdma
