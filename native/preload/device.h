#pragma once

#include <csignal>
#include <cstddef>
#include <cstdint>

#include "native/preload/protocol.h"

// This process's connection to the device. A forked child makes its own.
namespace soft_rdma::preload {

struct Bytes {
  const void* data = nullptr;
  size_t size = 0;
};

// The right to talk to the device. While one lives, its thread takes no signal and cannot be cancelled.
class Conversation {
 public:
  Conversation();
  Conversation(const Conversation&) = delete;
  Conversation& operator=(const Conversation&) = delete;
  ~Conversation();

  // Connects if need be. Returns 0 or an errno: the device's, or EIO if it has gone.
  int ask(const Request& request, Bytes body = {}, Bytes fetched = {});

  Reply reply{};
  // What came with the reply, or -1. It is the caller's to close.
  int attached = -1;

 private:
  int connect();
  int exchange(const Request& request, Bytes body, Bytes fetched, int fd);
  void* mapAttached(size_t bytes);

  sigset_t signals_{};
  int cancelState_ = 0;
};

// A close-on-exec duplicate, if possible with a number that the program will not pick. -1 if none is left.
int copyOutOfTheWay(int fd);

// Counts connections. What was opened under another number means nothing to the device.
uint32_t connectionNumber();
// False in the child of a vfork, which shares our memory but not our descriptors.
bool ownsConnection();
bool isConnected();
bool deviceHasDied();

// These two need no system call while the device is at work. False if the command has to be sent after all.
bool ringDoorbell(uint32_t qp);
bool armCompletionQueue(uint32_t cq, bool solicitedOnly);

// For a poll that found nothing: lets the device have this core if it seems to be waiting for one.
void giveWay();

}  // namespace soft_rdma::preload
