#include <napi.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "binding/areas.h"
#include "binding/arguments.h"
#include "binding/bare.h"
#include "binding/external_buffer.h"
#include "binding/instance.h"
#include "native/net/icrc.h"
#include "native/net/interfaces.h"
#include "native/net/udp_socket.h"

namespace soft_rdma {
namespace {

Gid gidArgument(const Napi::CallbackInfo& info, size_t index) {
  const auto bytes = bytesArgument(info, index);
  Gid gid{};
  if (bytes.size() != gid.bytes.size()) throw Napi::RangeError::New(info.Env(), "a GID has 16 bytes");
  std::ranges::copy(bytes, gid.bytes.begin());
  return gid;
}

// The socket and each ArrayBuffer hold the memory, so neither can pull it from under the other.
template <typename Array>
Napi::ArrayBuffer share(Napi::Env env, const std::shared_ptr<UdpBuffers>& buffers, Array& part) {
  return externalBuffer(env, buffers, part.data(), sizeof part);
}

Napi::Value open(const Napi::CallbackInfo& info) {
  const Napi::Env env = info.Env();
  const UdpRequest request{
      {gidArgument(info, 0), static_cast<uint16_t>(integerArgument(info, 1, 0, UINT16_MAX))},
      info[2].IsNull() ? std::nullopt : std::optional(gidArgument(info, 2)),
      booleanArgument(info, 3),
      info[4].IsUndefined() ? std::string() : stringArgument(info, 4),
  };
  const auto buffers = UdpBuffers::map();
  if (!buffers) return Napi::Number::New(env, -ENOMEM);
  const BoundUdp bound = openUdp(request);
  if (bound.fd < 0) return Napi::Number::New(env, bound.fd);
  Instance::of(env).descriptors.adopt(bound.fd, std::make_shared<UdpSocket>(bound, buffers));

  auto result = Napi::Object::New(env);
  result.Set("fd", bound.fd);
  result.Set("port", bound.endpoint.port);
  result.Set("interfaceMtu", bound.interfaceMtu);
  result.Set("receiveBufferBytes", bound.receiveBufferBytes);
  result.Set("sendBytes", share(env, buffers, buffers->sendBytes));
  result.Set("sendTable", share(env, buffers, buffers->sendTable));
  result.Set("receiveBytes", share(env, buffers, buffers->receiveBytes));
  result.Set("receiveTable", share(env, buffers, buffers->receiveTable));
  return result;
}

const BoundUdp& boundArgument(const Napi::CallbackInfo& info) {
  const UdpSocket* socket = Instance::of(info.Env()).descriptors.udpSocket(int32Argument(info, 0));
  if (socket == nullptr) throw Napi::RangeError::New(info.Env(), "argument 0 must be an open UDP socket");
  return socket->bound();
}

Napi::Value mtuOfRoute(const Napi::CallbackInfo& info) {
  const BoundUdp& bound = boundArgument(info);
  return Napi::Number::New(info.Env(),
                           routeMtu(bound.endpoint.gid, gidArgument(info, 1), bound.interfaceIndex));
}

Napi::Value isRunning(const Napi::CallbackInfo& info) {
  const BoundUdp& bound = boundArgument(info);
  const std::string zone = std::to_string(bound.interfaceIndex);
  return Napi::Boolean::New(info.Env(), findInterface(bound.fd, bound.endpoint.gid, zone).running);
}

Napi::Value listAddresses(const Napi::CallbackInfo& info) {
  auto list = Napi::Array::New(info.Env());
  for (const LocalAddress& address : localAddresses()) {
    auto entry = Napi::Object::New(info.Env());
    entry.Set("gid", Napi::Buffer<uint8_t>::Copy(info.Env(), address.gid.bytes.data(), sizeof address.gid));
    entry.Set("label", address.label);
    list.Set(list.Length(), entry);
  }
  return list;
}

// Reads a descriptor and any further whole numbers. Null if one is wrong.
template <size_t Count>
UdpSocket* socketArguments(napi_env env, napi_callback_info info, std::array<uint32_t, Count>& numbers) {
  std::array<napi_value, Count> values{};
  size_t count = Count;
  void* descriptors = nullptr;
  if (napi_get_cb_info(env, info, &count, values.data(), nullptr, &descriptors) != napi_ok) return nullptr;
  for (size_t i = 0; i < Count; i++) {
    const auto number = bareCount(env, values[i]);
    if (!number) return nullptr;
    numbers[i] = *number;
  }
  return static_cast<DescriptorSet*>(descriptors)->udpSocket(static_cast<int>(numbers[0]));
}

napi_value send(napi_env env, napi_callback_info info) {
  std::array<uint32_t, 3> numbers{};
  UdpSocket* socket = socketArguments(env, info, numbers);
  const auto [fd, first, end] = numbers;
  if (socket == nullptr || first > end || end > UdpBuffers::kSendRows) {
    return bareRefusal(env, "udpSend takes an open UDP socket and a range of its table's rows");
  }
  return bareInteger(env, static_cast<int>(socket->send(first, end)));
}

napi_value receive(napi_env env, napi_callback_info info) {
  std::array<uint32_t, 1> numbers{};
  UdpSocket* socket = socketArguments(env, info, numbers);
  if (socket == nullptr) return bareRefusal(env, "udpReceive takes an open UDP socket");
  return bareInteger(env, socket->receive());
}

crc32::Function kernelArgument(const Napi::CallbackInfo& info, size_t index) {
  if (info[index].IsUndefined()) return crc32::kernels().front().run;
  const std::string name = stringArgument(info, index);
  for (const crc32::Kernel& kernel : crc32::kernels()) {
    if (kernel.name == name) return kernel.run;
  }
  throw Napi::RangeError::New(info.Env(), "this CPU has no CRC kernel named " + name);
}

Napi::Value icrc(const Napi::CallbackInfo& info) {
  const auto result = icrcOfIpPacket(bytesArgument(info, 0), kernelArgument(info, 1));
  if (!result)
    throw Napi::RangeError::New(info.Env(), "not an IP packet with room for UDP, a BTH and an ICRC");
  return Napi::Number::New(info.Env(), *result);
}

Napi::Value icrcKernels(const Napi::CallbackInfo& info) {
  auto names = Napi::Array::New(info.Env());
  for (const crc32::Kernel& kernel : crc32::kernels()) names.Set(names.Length(), std::string(kernel.name));
  return names;
}

}  // namespace

void exportUdp(Napi::Object exports) {
  exportFunction(exports, "udpOpen", open);
  exportBare(exports, "udpSend", send);
  exportBare(exports, "udpReceive", receive);
  exportFunction(exports, "udpRouteMtu", mtuOfRoute);
  exportFunction(exports, "udpIsRunning", isRunning);
  exportFunction(exports, "localAddresses", listAddresses);
  exportFunction(exports, "icrc", icrc);
  exportFunction(exports, "icrcKernels", icrcKernels);
}

}  // namespace soft_rdma
