#pragma once

#include <napi.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "binding/external_buffer.h"

namespace soft_rdma {

// Frees buffers without the event loop, on which alone Node runs their finalizers.
//
// That a buffer was collected does not show that its bytes are unreachable: it may have been detached first,
// and live on as another. So these buffers are held, and are let go only for a collection before which they
// were seen attached, with no JavaScript in between.
class FreshBuffers {
 public:
  void hold(const TicketedBuffer& made, size_t weight) {
    held_.push_back({.buffer = Napi::Persistent(made.buffer), .ticket = made.ticket, .weight = weight});
  }

  // Leaves them to their finalizers.
  void release() { held_ = std::vector<Held>(); }

  // Collects, by telling V8 of `pressure` more bytes of external memory. Returns the weight of the survivors.
  size_t collect(Napi::Env env, int64_t pressure) {
    std::erase_if(held_, [env](const Held& held) {
      const Napi::HandleScope scope(env);
      return held.buffer.Value().IsDetached();
    });
    for (const Held& held : held_) held.buffer.Unref();
    Napi::MemoryManagement::AdjustExternalMemory(env, pressure);
    Napi::MemoryManagement::AdjustExternalMemory(env, -pressure);

    size_t surviving = 0;
    std::erase_if(held_, [env, &surviving](const Held& held) {
      const Napi::HandleScope scope(env);
      if (held.buffer.Value().IsEmpty()) {
        releaseOwner(env, held.ticket);
        return true;
      }
      held.buffer.Ref();
      surviving += held.weight;
      return false;
    });
    return surviving;
  }

 private:
  // NOLINTNEXTLINE(bugprone-exception-escape): a reference throws only if it cannot be deleted.
  struct Held {
    Napi::Reference<Napi::ArrayBuffer> buffer;
    void* ticket;
    size_t weight;
  };

  std::vector<Held> held_;
};

}  // namespace soft_rdma
