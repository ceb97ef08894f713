#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

// What the preloaded library and the device say to each other. lib/uverbs/protocol.ts is the other half.
namespace soft_rdma::preload {

inline constexpr size_t kMaxCommandBytes = 2048;
inline constexpr size_t kMaxDataBytes = 1024;

enum class Ask : uint8_t {
  // The body is the run's folder, and /proc/self/mem is attached. Answered with the ProcessPage.
  kHello = 1,
  kDevicePage,
  // `file` is a FileKind.
  kOpen,
  // From now on `fd` stands for `file`, or with 0 for nothing.
  kName,
  // The body was written to `fd`. `file` is 1 if the program has closed an earlier socket of ours.
  kCommand,
  // Has no answer.
  kWake,
  kNoProvider,
  kExec,
  kExecFailed,
};

enum class FileKind : uint8_t { kNone, kVerbs, kConnectionManager, kEvents };

// What the device has to know of the program's memory before it can answer a command.
enum class Need : uint8_t { kNothing, kReadable, kWritable, kBytes };
enum class Finding : uint8_t { kNotAsked, kYes, kNo };

struct Request {
  Ask ask;
  Finding finding = Finding::kNotAsked;
  // The bytes of Need::kBytes, which follow the body.
  uint16_t fetchedBytes = 0;
  int32_t fd = -1;
  uint32_t file = 0;
};

struct Reply {
  int32_t error;
  // Of an attached descriptor, whose number goes into the first word of the data.
  uint32_t file;
  FileKind kind;
  Need need;
  // Where the data goes, or the range that `need` asks about.
  alignas(8) uint64_t address;
  uint64_t length;
  uint8_t data[kMaxDataBytes];
};

using Word = std::atomic<uint32_t>;

enum DeviceState : uint8_t { kWorking, kNapping, kWoken, kInEventLoop };

// Shared by all programs, so the device takes it only as a hint.
struct DevicePage {
  // A futex.
  Word state;
  // A command waits on some socket.
  Word called;
  // Polls read the next two all the time, so those have a cache line to themselves.
  uint32_t padding[14];
  // There are more programs than cores.
  Word crowded;
  // The futex of a robust mutex that the device holds, in which the kernel marks its death.
  Word life;
};

inline constexpr uint32_t kHandles = 1 << 19;
// In a handle's word.
enum HandleState : uint8_t { kUnused, kQpSends, kCqIdle, kCqArmedSolicited, kCqArmed };

struct ProcessPage {
  // Asks for Ask::kWake with the next doorbell.
  Word asleep;
  // A bit for each word of `bells`, which has a bit for each queue pair handle modulo 1024.
  alignas(64) Word rung;
  Word bells[32];
  alignas(4096) Word handles[kHandles];
};

}  // namespace soft_rdma::preload
