// The system calls with which the device of `soft-rdma run` serves other programs.

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>

#include "binding/areas.h"
#include "binding/descriptors.h"
#include "binding/external_buffer.h"
#include "native/copy/foreign.h"
#include "native/copy/slots.h"
#include "native/preload/protocol.h"

namespace soft_rdma {
namespace {

using Info = const Napi::CallbackInfo&;

// A mapping is scarcer than its bytes suggest. This makes V8 collect after about a thousand.
constexpr int64_t kMappingWeight = int64_t{64} << 10;

Napi::Value number(Info info, int64_t value) {
  return Napi::Number::New(info.Env(), static_cast<double>(value));
}

Napi::Value adopted(Info info, int fd) {
  return number(info, Instance::of(info.Env()).descriptors.adopt(fd));
}

Napi::Value createSparseFile(Info info) {
  const auto bytes = static_cast<off_t>(sizeArgument(info, 0));
  const int fd = memfd_create("soft-rdma-run", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (fd < 0) return number(info, -errno);
  if (ftruncate(fd, bytes) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
    return adopted(info, fd);
  const int error = errno;
  close(fd);
  return number(info, -error);
}

Napi::Value adoptCopy(Info info) {
  const int fd = fcntl(int32Argument(info, 0), F_DUPFD_CLOEXEC, 0);
  return fd < 0 ? number(info, -errno) : adopted(info, fd);
}

Napi::Value mapSparseFile(Info info) {
  const int fd = descriptorArgument(info, 0);
  const auto offset = static_cast<off_t>(sizeArgument(info, 1));
  const size_t bytes = sizeArgument(info, 2);
  void* base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
  if (base == MAP_FAILED) return number(info, -errno);
  std::shared_ptr<void> mapping(base, [bytes](void* mapped) { munmap(mapped, bytes); });
  return externalBuffer(info.Env(), std::move(mapping), base, bytes, kMappingWeight);
}

void punchSparseFile(Info info) {
  fallocate(descriptorArgument(info, 0), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(sizeArgument(info, 1)), static_cast<off_t>(sizeArgument(info, 2)));
}

Napi::Value openPipe(Info info) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return number(info, -errno);
  auto result = Napi::Array::New(info.Env(), ends.size());
  for (uint32_t i = 0; i < ends.size(); i++) result.Set(i, adopted(info, ends[i]));
  return result;
}

pid_t peerPid(int fd) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.pid : 0;
}

Napi::Value pinProcess(Info info, Slots& slots) {
  const pid_t pid = peerPid(descriptorArgument(info, 0));
  const int memoryFd =
      int32Argument(info, 1) == -1 ? -1 : fcntl(descriptorArgument(info, 1), F_DUPFD_CLOEXEC, 0);
  Slot slot;
  slot.foreign.process = std::make_shared<ForeignProcess>(pid, memoryFd);
  return number(info, slots.add(std::move(slot)));
}

std::shared_ptr<ForeignProcess> processArgument(Info info, const Slots& slots) {
  const Slot* whole = slots.find(static_cast<uint32_t>(int32Argument(info, 0)));
  if (whole == nullptr || !whole->foreign.process) throw Napi::RangeError::New(info.Env(), "no such process");
  return whole->foreign.process;
}

Napi::Value pinForeign(Info info, Slots& slots) {
  Slot slot;
  slot.foreign = {processArgument(info, slots), sizeArgument(info, 1), sizeArgument(info, 2)};
  uint8_t first = 0;
  const ForeignExtent probe{slot.foreign.address, &first, 1};
  if (slot.foreign.bytes > 0 && slot.foreign.process->read({&probe, 1}) == 0) return number(info, -EPERM);
  return number(info, slots.add(std::move(slot)));
}

preload::DevicePage& devicePageArgument(Info info) {
  const auto words = arrayArgument<int32_t>(info, 0, napi_int32_array);
  if (words.size_bytes() < sizeof(preload::DevicePage))
    throw Napi::RangeError::New(info.Env(), "not a device page");
  return *reinterpret_cast<preload::DevicePage*>(words.data());
}

// The kernel walks the thread's robust list as it dies. Ours replaces libc's, which Node does not use, and
// lies in private memory, so that no program can spoil it.
void markLife(Info info) {
  static robust_list entry;
  static robust_list_head head;
  preload::Word& life = devicePageArgument(info).life;
  life = static_cast<uint32_t>(syscall(SYS_gettid));
  head.list.next = &entry;
  entry.next = &head.list;
  head.futex_offset = reinterpret_cast<intptr_t>(&life) - reinterpret_cast<intptr_t>(&entry);
  syscall(SYS_set_robust_list, &head, sizeof head);
}

void nap(Info info) {
  const timespec limit{0, integerArgument(info, 1, 0, 999'999) * 1000};
  syscall(SYS_futex, &devicePageArgument(info).state, FUTEX_WAIT, preload::kNapping, &limit, nullptr, 0);
}

}  // namespace

void exportPrograms(Napi::Object exports, Slots& slots) {
  exportFunction(exports, "createSparseFile", createSparseFile);
  exportFunction(exports, "adoptCopy", adoptCopy);
  exportFunction(exports, "mapSparseFile", mapSparseFile);
  exportFunction(exports, "punchSparseFile", punchSparseFile);
  exportFunction(exports, "openPipe", openPipe);
  exportFunction(exports, "channelPeerPid",
                 [](Info info) { return number(info, peerPid(descriptorArgument(info, 0))); });
  exportFunction(exports, "pinProcess", [&slots](Info info) { return pinProcess(info, slots); });
  exportFunction(exports, "pinForeign", [&slots](Info info) { return pinForeign(info, slots); });
  exportFunction(exports, "forgetPid", [&slots](Info info) { processArgument(info, slots)->forgetPid(); });
  exportFunction(exports, "recallPid", [&slots](Info info) { processArgument(info, slots)->recallPid(); });
  exportFunction(exports, "markLife", markLife);
  exportFunction(exports, "nap", nap);
}

}  // namespace soft_rdma
