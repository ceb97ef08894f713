#pragma once

#include <napi.h>

#include <cmath>
#include <cstdint>
#include <span>
#include <string>

namespace soft_rdma {

inline constexpr int64_t kMaxSafeInteger = (int64_t{1} << 53) - 1;

// A whole number from `min` to `max`. Like every reader here, it throws otherwise and runs no user code.
inline int64_t integerArgument(const Napi::CallbackInfo& info, size_t index, int64_t min, int64_t max) {
  const double value = info[index].As<Napi::Number>().DoubleValue();
  if (value >= static_cast<double>(min) && value <= static_cast<double>(max) && value == std::trunc(value)) {
    return static_cast<int64_t>(value);
  }
  throw Napi::RangeError::New(info.Env(), "argument " + std::to_string(index) + " must be an integer from " +
                                              std::to_string(min) + " to " + std::to_string(max));
}

inline int32_t int32Argument(const Napi::CallbackInfo& info, size_t index) {
  return static_cast<int32_t>(integerArgument(info, index, INT32_MIN, INT32_MAX));
}

inline size_t sizeArgument(const Napi::CallbackInfo& info, size_t index) {
  return static_cast<size_t>(integerArgument(info, index, 0, kMaxSafeInteger));
}

inline bool booleanArgument(const Napi::CallbackInfo& info, size_t index) {
  return info[index].As<Napi::Boolean>().Value();
}

inline std::string stringArgument(const Napi::CallbackInfo& info, size_t index) {
  return info[index].As<Napi::String>().Utf8Value();
}

// The elements of a typed array of exactly `type`, valid until JavaScript runs again.
template <typename Element>
std::span<Element> arrayArgument(const Napi::CallbackInfo& info, size_t index, napi_typedarray_type type) {
  napi_typedarray_type actual{};
  size_t length = 0;
  void* data = nullptr;
  if (napi_get_typedarray_info(info.Env(), info[index], &actual, &length, &data, nullptr, nullptr) !=
          napi_ok ||
      actual != type) {
    throw Napi::TypeError::New(info.Env(),
                               "argument " + std::to_string(index) + " is the wrong kind of array");
  }
  return {static_cast<Element*>(data), length};
}

inline std::span<uint8_t> bytesArgument(const Napi::CallbackInfo& info, size_t index) {
  return arrayArgument<uint8_t>(info, index, napi_uint8_array);
}

}  // namespace soft_rdma
