// The functions of libibverbs that we stand in front of. A program that reaches them past us, by dlsym on
// its own handle, works too: it loses only what is added here.

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "native/preload/device.h"
#include "native/preload/settings.h"

namespace soft_rdma::preload {
namespace {

// struct ibv_wc. In its last byte, which is padding, the device marks those of a queue pair that has been
// reset.
struct Completion {
  uint8_t fields[47];
  uint8_t withdrawn;
};

using Poll = int (*)(void* cq, int most, Completion* completions);

// The start of struct ibv_context, which is fixed because verbs.h calls through it.
struct Context {
  void* device;
  void* earlierOperations[11];
  Poll pollCq;
  void* laterOperations[20];
  int commandFd;
};

// The start of struct ibv_cq_ex.
struct ExtendedQueue {
  void* owners[3];
  uint32_t handle, entries;
  pthread_mutex_t mutex;
  pthread_cond_t condition;
  uint32_t eventCounts[2], mask, status;
  uint64_t requestId;
  int (*startPoll)(ExtendedQueue* cq, void* attributes);
};

// The end of struct verbs_context, which lies just before the ibv_context and is as fixed.
struct ExtendedOperations {
  ExtendedQueue* (*createCq)(Context* context, void* attributes);
  void* others[14];
};

// struct ibv_pd and struct ibv_mr.
struct Domain {
  Context* context;
  uint32_t handle;
};
struct Region {
  Context* context;
  Domain* domain;
  void* address;
  size_t length;
  uint32_t handle, lkey, rkey;
};

constexpr int kChangesTranslation = 1;
constexpr int kChangesDomain = 2;
constexpr int kCommandFailed = -4;

// The command REREG_MR, which the rxe provider never sends.
struct Reregistration {
  uint32_t command = 11;
  uint16_t words = sizeof(Reregistration) / 4;
  uint16_t responseWords = 2;
  void* response;
  uint32_t region, flags;
  void* start;
  uint64_t length;
  void* iova;
  uint32_t domain, access;
};

std::atomic<Poll> providersPoll;
std::atomic<decltype(ExtendedQueue::startPoll)> providersStartPoll;
std::atomic<decltype(ExtendedOperations::createCq)> providersCreateCq;

int poll(void* cq, int most, Completion* completions) {
  while (const int count = providersPoll.load(std::memory_order_relaxed)(cq, most, completions)) {
    if (count < 0) return count;
    const Completion* end = std::remove_if(completions, completions + count,
                                           [](const Completion& one) { return one.withdrawn != 0; });
    if (end != completions) return static_cast<int>(end - completions);
  }
  if (deviceHasDied()) return -EIO;
  giveWay();
  return 0;
}

int startPoll(ExtendedQueue* cq, void* attributes) {
  const int error = providersStartPoll.load(std::memory_order_relaxed)(cq, attributes);
  if (error != ENOENT) return error;
  if (deviceHasDied()) return EIO;
  giveWay();
  return ENOENT;
}

ExtendedQueue* createExtendedQueue(Context* context, void* attributes) {
  ExtendedQueue* cq = providersCreateCq.load()(context, attributes);
  if (cq != nullptr) {
    providersStartPoll = cq->startPoll;
    cq->startPoll = startPoll;
  }
  return cq;
}

// The library is not among the global ones if a plug-in brought it in.
template <typename Function>
Function* inLibibverbs(const char* name) {
  void* found = dlvsym(RTLD_NEXT, name, "IBVERBS_1.1");
  if (void* library = found == nullptr ? dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD) : nullptr) {
    found = dlsym(library, name);
    dlclose(library);
  }
  if (found == nullptr) errno = ENOSYS;
  return reinterpret_cast<Function*>(found);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] Context* ibv_open_device(void* device) {
  const auto open = inLibibverbs<Context*(void*)>("ibv_open_device");
  Context* context = open != nullptr ? open(device) : nullptr;
  if (context != nullptr && settings().folder[0] != 0) {
    providersPoll = context->pollCq;
    context->pollCq = poll;
    ExtendedOperations& extended = reinterpret_cast<ExtendedOperations*>(context)[-1];
    providersCreateCq = extended.createCq;
    if (extended.createCq != nullptr) extended.createCq = createExtendedQueue;
  }
  return context;
}

extern "C" [[gnu::visibility("default")]] int ibv_rereg_mr(Region* region, int flags, Domain* domain,
                                                           void* address, size_t length, int access) {
  const auto own = inLibibverbs<decltype(ibv_rereg_mr)>("ibv_rereg_mr");
  const int result = own != nullptr ? own(region, flags, domain, address, length, access) : kCommandFailed;
  if (result != kCommandFailed || errno != EOPNOTSUPP || settings().folder[0] == 0) return result;
  const Reregistration command{.response = &region->lkey,
                               .region = region->handle,
                               .flags = static_cast<uint32_t>(flags),
                               .start = address,
                               .length = length,
                               .iova = address,
                               .domain = (flags & kChangesDomain) != 0 ? domain->handle : 0,
                               .access = static_cast<uint32_t>(access)};
  if (write(region->context->commandFd, &command, sizeof command) < 0) return kCommandFailed;
  if ((flags & kChangesDomain) != 0) region->domain = domain;
  if ((flags & kChangesTranslation) == 0) return 0;
  // After ibv_fork_init, libibverbs counts the users of each page.
  using Advise = int(void*, size_t);
  if (auto* hide = inLibibverbs<Advise>("ibv_dontfork_range")) hide(address, length);
  if (auto* show = inLibibverbs<Advise>("ibv_dofork_range")) show(region->address, region->length);
  region->address = address;
  region->length = length;
  return 0;
}

extern "C" [[gnu::visibility("default")]] void** ibv_get_device_list(int* count) {
  const auto list = inLibibverbs<void**(int*)>("ibv_get_device_list");
  void** devices = list != nullptr ? list(count) : nullptr;
  if (devices != nullptr && devices[0] == nullptr && settings().folder[0] != 0)
    Conversation().ask({.ask = Ask::kNoProvider});
  return devices;
}

}  // namespace soft_rdma::preload
