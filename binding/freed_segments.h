#pragma once

#include <napi.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "native/shm/segments.h"

namespace soft_rdma {

// The ids of the segments that this thread has freed, and a call on its event loop when there are some.
// A segment may be freed in a finalizer, in the middle of a verbs call, or after the thread's JavaScript has
// ended.
class FreedSegments : public std::enable_shared_from_this<FreedSegments> {
 public:
  void listen(Napi::Function callback) {
    const Napi::Env env = callback.Env();
    if (signal_ != nullptr) throw Napi::Error::New(env, "freed segments have a listener already");
    auto self = std::make_unique<std::shared_ptr<FreedSegments>>(shared_from_this());
    NAPI_THROW_IF_FAILED_VOID(
        env, napi_create_threadsafe_function(env, callback, nullptr, Napi::String::New(env, "soft-rdma"), 0,
                                             1, self.get(), stop, nullptr, nullptr, &signal_));
    onSegmentFreed([freed = *self.release()](uint64_t id) { freed->add(id); });
    napi_unref_threadsafe_function(env, signal_);
  }

  std::vector<uint64_t> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(ids_, {});
  }

 private:
  static void stop(napi_env /*env*/, void* data, void* /*hint*/) {
    const std::unique_ptr<std::shared_ptr<FreedSegments>> self(
        static_cast<std::shared_ptr<FreedSegments>*>(data));
    const std::scoped_lock lock((*self)->mutex_);
    (*self)->signal_ = nullptr;
  }

  void add(uint64_t id) {
    const std::scoped_lock lock(mutex_);
    if (signal_ == nullptr) return;
    ids_.push_back(id);
    if (ids_.size() == 1 &&
        napi_call_threadsafe_function(signal_, nullptr, napi_tsfn_nonblocking) != napi_ok) {
      signal_ = nullptr;
    }
  }

  std::mutex mutex_;
  std::vector<uint64_t> ids_;
  napi_threadsafe_function signal_ = nullptr;
};

}  // namespace soft_rdma
