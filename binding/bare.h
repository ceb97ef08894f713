#pragma once

// Sending and receiving are bare Node-API callbacks, which cost a fraction of wrapped ones. Their data is the
// thread's DescriptorSet.

#include <napi.h>

#include <cstdint>
#include <optional>

#include "binding/instance.h"

namespace soft_rdma {

// A whole number from 0 to INT32_MAX.
inline std::optional<uint32_t> bareCount(napi_env env, napi_value value) {
  double number = -1;
  napi_get_value_double(env, value, &number);
  const bool inRange = number >= 0 && number <= INT32_MAX;
  if (!inRange || static_cast<uint32_t>(number) != number) return std::nullopt;
  return static_cast<uint32_t>(number);
}

inline napi_value bareRefusal(napi_env env, const char* message) {
  napi_throw_range_error(env, nullptr, message);
  return nullptr;
}

inline napi_value bareInteger(napi_env env, int value) {
  napi_value result = nullptr;
  napi_create_int32(env, value, &result);
  return result;
}

inline void exportBare(Napi::Object exports, const char* name, napi_callback callback) {
  const Napi::Env env = exports.Env();
  napi_value function = nullptr;
  const napi_status status =
      napi_create_function(env, name, NAPI_AUTO_LENGTH, callback, &Instance::of(env).descriptors, &function);
  if (status != napi_ok) throw Napi::Error::New(env);
  exports.Set(name, function);
}

}  // namespace soft_rdma
