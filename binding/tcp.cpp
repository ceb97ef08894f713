#include "native/net/tcp.h"

#include <napi.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <cstring>

#include "binding/areas.h"
#include "binding/bare.h"
#include "binding/descriptors.h"
#include "native/system_call.h"

namespace soft_rdma {
namespace {

// Takes a descriptor, a Uint8Array, and the start and the end of a range in it.
template <auto Transfer>
napi_value transfer(napi_env env, napi_callback_info info) {
  std::array<napi_value, 4> values{};
  size_t count = values.size();
  void* descriptors = nullptr;
  if (napi_get_cb_info(env, info, &count, values.data(), nullptr, &descriptors) != napi_ok) return nullptr;
  const auto fd = bareCount(env, values[0]);
  const auto start = bareCount(env, values[2]);
  const auto end = bareCount(env, values[3]);
  napi_typedarray_type type{};
  size_t length = 0;
  void* data = nullptr;
  if (!fd || !start || !end || !static_cast<DescriptorSet*>(descriptors)->contains(static_cast<int>(*fd)) ||
      napi_get_typedarray_info(env, values[1], &type, &length, &data, nullptr, nullptr) != napi_ok ||
      type != napi_uint8_array || *start >= *end || *end > length) {
    return bareRefusal(env, "it takes an open socket, a Uint8Array and a range of it that is not empty");
  }
  const std::span bytes(static_cast<uint8_t*>(data) + *start, *end - *start);
  return bareInteger(env, Transfer(static_cast<int>(*fd), bytes));
}

Napi::Value sendPieces(const Napi::CallbackInfo& info) {
  constexpr uint32_t kMostPieces = 64;
  const Napi::Env env = info.Env();
  const auto list = info[1].As<Napi::Array>();
  const uint32_t count = list.Length();
  if (count > kMostPieces) throw Napi::RangeError::New(env, "there are more than 64 pieces");
  // Reading an element can run a getter, so no address is taken before all are read.
  std::array<napi_value, kMostPieces> values{};
  for (uint32_t i = 0; i < count; i++) values[i] = list.Get(i);
  std::array<iovec, kMostPieces> pieces{};
  for (uint32_t i = 0; i < count; i++) {
    napi_typedarray_type type{};
    if (napi_get_typedarray_info(env, values[i], &type, &pieces[i].iov_len, &pieces[i].iov_base, nullptr,
                                 nullptr) != napi_ok ||
        type != napi_uint8_array) {
      throw Napi::TypeError::New(env, "each piece must be a Uint8Array");
    }
  }
  return Napi::Number::New(env, sendTcpPieces(descriptorArgument(info, 0), std::span(pieces).first(count)));
}

Napi::Value duplicate(const Napi::CallbackInfo& info) {
  const TcpProbing probing{int32Argument(info, 1), int32Argument(info, 2), int32Argument(info, 3),
                           int32Argument(info, 4)};
  const int fd = duplicateTcp(int32Argument(info, 0), probing);
  return Napi::Number::New(info.Env(), Instance::of(info.Env()).descriptors.adopt(fd));
}

Napi::Value state(const Napi::CallbackInfo& info) {
  const auto words = arrayArgument<int32_t>(info, 1, napi_int32_array);
  TcpState found{};
  if (words.size_bytes() != sizeof found) throw Napi::RangeError::New(info.Env(), "the state has six words");
  const int result = readTcpState(descriptorArgument(info, 0), found);
  std::memcpy(words.data(), &found, sizeof found);
  return Napi::Number::New(info.Env(), result);
}

}  // namespace

void exportTcp(Napi::Object exports) {
  exportFunction(exports, "tcpDuplicate", duplicate);
  exportBare(exports, "tcpSend", transfer<sendTcp>);
  exportBare(exports, "tcpReceive", transfer<receiveTcp>);
  exportFunction(exports, "tcpSendPieces", sendPieces);
  exportFunction(exports, "tcpState", state);
  exportFunction(exports, "tcpUntransmitted", [](const Napi::CallbackInfo& info) {
    return Napi::Number::New(info.Env(), countUntransmitted(descriptorArgument(info, 0)));
  });
  exportFunction(exports, "tcpAwaitTransmission", [](const Napi::CallbackInfo& info) {
    const int lowWater = booleanArgument(info, 1) ? 1 : 0;
    setSocketOption(descriptorArgument(info, 0), IPPROTO_TCP, TCP_NOTSENT_LOWAT, lowWater);
  });
  exportFunction(exports, "tcpNoDelay", [](const Napi::CallbackInfo& info) {
    setSocketOption(descriptorArgument(info, 0), IPPROTO_TCP, TCP_NODELAY, booleanArgument(info, 1) ? 1 : 0);
  });
  exportFunction(exports, "tcpAcknowledge", [](const Napi::CallbackInfo& info) {
    setSocketOption(descriptorArgument(info, 0), IPPROTO_TCP, TCP_QUICKACK, 1);
  });
  exportFunction(exports, "tcpShutDown", [](const Napi::CallbackInfo& info) {
    shutdown(descriptorArgument(info, 0), booleanArgument(info, 1) ? SHUT_RDWR : SHUT_WR);
  });
}

}  // namespace soft_rdma
