#pragma once

#include <napi.h>

namespace soft_rdma {

class Slots;

// Each adds its part of lib/base/native-types.ts to the exports.
void exportMemory(Napi::Object exports, Slots& slots);
void exportCopy(Napi::Env env, Napi::Object exports, Slots& slots);
void exportEvents(Napi::Object exports);
void exportChannels(Napi::Object exports);
void exportPrograms(Napi::Object exports, Slots& slots);
void exportUdp(Napi::Object exports);
void exportTcp(Napi::Object exports);

}  // namespace soft_rdma
