#pragma once

#include <napi.h>

#include "binding/arguments.h"
#include "binding/instance.h"

namespace soft_rdma {

// A descriptor that this instance handed out and that is still open.
inline int descriptorArgument(const Napi::CallbackInfo& info, size_t index) {
  const int fd = int32Argument(info, index);
  if (Instance::of(info.Env()).descriptors.contains(fd)) return fd;
  throw Napi::RangeError::New(info.Env(), std::to_string(fd) + " is not an open descriptor of this thread");
}

inline std::span<int32_t> descriptorsArgument(const Napi::CallbackInfo& info, size_t index) {
  return arrayArgument<int32_t>(info, index, napi_int32_array);
}

}  // namespace soft_rdma
