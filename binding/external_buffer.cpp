#include "binding/external_buffer.h"

#include <mutex>
#include <unordered_map>
#include <utility>

namespace soft_rdma {
namespace {

struct Held {
  std::shared_ptr<void> owner;
  int64_t extraWeight;
};

// When Node fails to make a buffer it may or may not call the finalizer. With tickets, letting go twice is
// safe.
struct Ledger {
  std::mutex mutex;
  uintptr_t lastTicket = 0;
  std::unordered_map<uintptr_t, Held> held;
};

// Never destroyed: Workers may still be running while the process exits.
Ledger& ledger() {
  static auto* instance = new Ledger();
  return *instance;
}

void weigh(napi_env env, int64_t change) {
  int64_t total = 0;
  if (change != 0) napi_adjust_external_memory(env, change, &total);
}

void* hold(napi_env env, Held held) {
  weigh(env, held.extraWeight);
  const std::scoped_lock lock(ledger().mutex);
  ledger().held.emplace(++ledger().lastTicket, std::move(held));
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a ticket is never dereferenced.
  return reinterpret_cast<void*>(ledger().lastTicket);
}

void finalize(napi_env env, void* /*data*/, void* ticket) { releaseOwner(env, ticket); }

}  // namespace

void releaseOwner(napi_env env, void* ticket) {
  std::unique_lock lock(ledger().mutex);
  const auto entry = ledger().held.extract(reinterpret_cast<uintptr_t>(ticket));
  lock.unlock();
  if (entry) weigh(env, -entry.mapped().extraWeight);
}

TicketedBuffer ticketedBuffer(Napi::Env env, std::shared_ptr<void> owner, void* data, size_t bytes,
                              int64_t extraWeight) {
  void* ticket = hold(env, {.owner = std::move(owner), .extraWeight = extraWeight});
  napi_value buffer = nullptr;
  if (napi_create_external_arraybuffer(env, data, bytes, finalize, ticket, &buffer) != napi_ok) {
    const Napi::Error error = Napi::Error::New(env);
    releaseOwner(env, ticket);
    throw Napi::Error(error);
  }
  return {.buffer = {env, buffer}, .ticket = ticket};
}

Napi::ArrayBuffer externalBuffer(Napi::Env env, std::shared_ptr<void> owner, void* data, size_t bytes,
                                 int64_t extraWeight) {
  return ticketedBuffer(env, std::move(owner), data, bytes, extraWeight).buffer;
}

}  // namespace soft_rdma
