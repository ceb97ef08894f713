#pragma once

#include <napi.h>

#include <memory>
#include <utility>
#include <vector>

#include "native/descriptor_set.h"

namespace soft_rdma {

// What the addon keeps for one thread. It is destroyed when the thread's environment ends, Worker.terminate
// included: after the cleanup hooks, but possibly before the finalizers of ArrayBuffers.
class Instance {
 public:
  Instance() = default;
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance() {
    while (!parts_.empty()) parts_.pop_back();
  }

  static Instance& of(Napi::Env env) { return *env.GetInstanceData<Instance>(); }

  // Makes the state of one area. Parts go in reverse order, and before the descriptors close.
  template <typename Part, typename... Arguments>
  Part& make(Arguments&&... arguments) {
    auto part = std::make_shared<Part>(std::forward<Arguments>(arguments)...);
    parts_.push_back(part);
    return *part;
  }

  DescriptorSet descriptors;

 private:
  std::vector<std::shared_ptr<void>> parts_;
};

// Exports `function`, which takes a CallbackInfo.
template <typename Function>
void exportFunction(Napi::Object exports, const char* name, Function function) {
  exports.Set(name, Napi::Function::New(exports.Env(), std::move(function), name));
}

}  // namespace soft_rdma
