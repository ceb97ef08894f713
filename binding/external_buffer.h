#pragma once

#include <napi.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace soft_rdma {

// An ArrayBuffer over native memory. `owner` is held until nothing can reach the bytes, even if the buffer is
// detached and lives on as another. V8 counts `bytes` towards its next collection, and `extraWeight` with
// them.
Napi::ArrayBuffer externalBuffer(Napi::Env env, std::shared_ptr<void> owner, void* data, size_t bytes,
                                 int64_t extraWeight = 0);

struct TicketedBuffer {
  Napi::ArrayBuffer buffer;
  void* ticket;
};

// The same, with a ticket by which a caller who knows that nothing can reach the bytes drops the owner early.
TicketedBuffer ticketedBuffer(Napi::Env env, std::shared_ptr<void> owner, void* data, size_t bytes,
                              int64_t extraWeight = 0);
void releaseOwner(napi_env env, void* ticket);

}  // namespace soft_rdma
