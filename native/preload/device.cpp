#include "native/preload/device.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstring>

#include "native/preload/next.h"
#include "native/preload/settings.h"
#include "native/preload/ticket_lock.h"

namespace soft_rdma::preload {
namespace {

// Above the numbers that programs pick for themselves with dup2, and below the usual limit.
constexpr int kLowestSocket = 700;
// How many empty polls a woken device gets to start in, before the poller takes itself to be in its way.
constexpr uint32_t kPollsBeforeYield = 16;

TicketLock lock;
std::atomic<int> socketFd = -1;
std::atomic<ino_t> socketInode;
std::atomic<pid_t> owner;
std::atomic<uint32_t> connections;
std::atomic<DevicePage*> devicePage;
std::atomic<ProcessPage*> processPage;
std::atomic<bool> programChosePtracer;
std::atomic<bool> programClosedSocket;
[[gnu::tls_model("initial-exec")]] thread_local uint32_t emptyPolls;

// Past our own hooks.
void closeRaw(int fd) { syscall(SYS_close, fd); }

ino_t inodeOf(int fd) {
  struct stat status {};
  return syscall(SYS_fstat, fd, &status) == 0 ? status.st_ino : 0;
}

// The program may have closed it, and reused its number.
bool socketIsOurs() { return socketFd >= 0 && inodeOf(socketFd) == socketInode; }

// The pages stay mapped, since another thread may be ringing.
void disconnect() {
  if (socketIsOurs()) closeRaw(socketFd);
  socketFd = -1;
  processPage = nullptr;
  ++connections;
}

void afterFork() {
  lock.reset();
  if (processPage != nullptr) munmap(processPage, sizeof(ProcessPage));
  disconnect();
  owner = getpid();
  programChosePtracer = false;
  programClosedSocket = false;
}

void endNap(DevicePage& device) {
  uint32_t state = kNapping;
  if (device.state == kNapping && device.state.compare_exchange_strong(state, kWoken))
    syscall(SYS_futex, &device.state, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

// Returns a descriptor or a negative errno.
int dial(ucred& peer) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const size_t length = std::strlen(settings().socket);
  std::memcpy(address.sun_path + 1, settings().socket, length);
  const int fd = static_cast<int>(syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (fd < 0) return -errno;
  socklen_t size = sizeof peer;
  int error = 0;
  if (syscall(SYS_connect, fd, &address, offsetof(sockaddr_un, sun_path) + 1 + length) != 0) {
    error = ENODEV;
  } else if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid()) {
    error = EACCES;  // Anyone can take an abstract name, and we are about to hand over our memory.
  }
  const int moved =
      error != 0 ? -error : static_cast<int>(syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, kLowestSocket));
  if (error == 0 && moved < 0) return fd;
  closeRaw(fd);
  return moved;
}

}  // namespace

// A process has one such exception to Yama's rules, and the program's own choice stands.
SOFT_RDMA_HOOK(int, prctl, int option, ...) {
  va_list list;
  va_start(list, option);
  unsigned long words[4];
  for (auto& word : words) word = va_arg(list, unsigned long);
  va_end(list);
  if (option == PR_SET_PTRACER) programChosePtracer = true;
  return next_prctl()(option, words[0], words[1], words[2], words[3]);
}

Conversation::Conversation() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &signals_);
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelState_);
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { pthread_atfork(nullptr, nullptr, afterFork); });
  lock.lock();
}

Conversation::~Conversation() {
  const int error = errno;
  lock.unlock();
  pthread_setcancelstate(cancelState_, nullptr);
  pthread_sigmask(SIG_SETMASK, &signals_, nullptr);
  errno = error;
}

int Conversation::ask(const Request& request, Bytes body, Bytes fetched) {
  if (deviceHasDied()) return EIO;
  if (owner != 0 && !ownsConnection()) return EACCES;
  if (!socketIsOurs()) {
    if (socketFd >= 0) programClosedSocket = true;
    if (const int error = connect(); error != 0) {
      disconnect();
      return error;
    }
  }
  Request sent = request;
  if (sent.ask == Ask::kCommand) sent.file = programClosedSocket ? 1 : 0;
  return exchange(sent, body, fetched, -1);
}

int Conversation::connect() {
  disconnect();
  ucred peer{};
  const int fd = dial(peer);
  if (fd < 0) return -fd;
  socketInode = inodeOf(fd);
  socketFd = fd;
  owner = getpid();
  if (!programChosePtracer) syscall(SYS_prctl, PR_SET_PTRACER, peer.pid, 0, 0, 0);

  const int memory = static_cast<int>(syscall(SYS_openat, AT_FDCWD, "/proc/self/mem", O_RDWR | O_CLOEXEC));
  const char* folder = settings().folder;
  int error = exchange({.ask = Ask::kHello}, {folder, std::strlen(folder)}, {}, memory);
  if (memory >= 0) closeRaw(memory);
  if (error != 0) return error;
  auto* own = static_cast<ProcessPage*>(mapAttached(sizeof(ProcessPage)));
  if (own == nullptr) return ENOMEM;
  if (devicePage == nullptr) {
    error = exchange({.ask = Ask::kDevicePage}, {}, {}, -1);
    if (error != 0) return error;
    devicePage = static_cast<DevicePage*>(mapAttached(sizeof(DevicePage)));
    if (devicePage == nullptr) return ENOMEM;
  }
  processPage = own;
  return 0;
}

void* Conversation::mapAttached(size_t bytes) {
  void* page = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, attached, 0);
  closeRaw(attached);
  attached = -1;
  return page == MAP_FAILED ? nullptr : page;
}

int Conversation::exchange(const Request& request, Bytes body, Bytes fetched, int fd) {
  alignas(cmsghdr) uint8_t control[CMSG_SPACE(sizeof fd)] = {};
  auto* rights = reinterpret_cast<cmsghdr*>(control);
  iovec parts[] = {{const_cast<Request*>(&request), sizeof request},
                   {const_cast<void*>(body.data), body.size},
                   {const_cast<void*>(fetched.data), fetched.size}};
  msghdr message{};
  message.msg_iov = parts;
  message.msg_iovlen = 3;
  message.msg_control = control;
  if (fd >= 0) {
    message.msg_controllen = rights->cmsg_len = CMSG_LEN(sizeof fd);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  }
  attached = -1;
  reply.need = Need::kNothing;
  while (syscall(SYS_sendmsg, socketFd.load(), &message, MSG_NOSIGNAL) < 0) {
    if (errno != EINTR) return errno == EFAULT ? EFAULT : EIO;
  }
  if (DevicePage* device = devicePage) {
    device->called = 1;
    endNap(*device);
  }

  parts[0] = {&reply, sizeof reply};
  message.msg_iovlen = 1;
  message.msg_controllen = CMSG_LEN(sizeof fd);
  rights->cmsg_len = 0;
  long length = 0;
  do {
    length = syscall(SYS_recvmsg, socketFd.load(), &message, MSG_CMSG_CLOEXEC);
  } while (length < 0 && errno == EINTR);
  if (length < static_cast<long>(offsetof(Reply, data))) return EIO;
  if (rights->cmsg_len == CMSG_LEN(sizeof fd)) std::memcpy(&attached, CMSG_DATA(rights), sizeof attached);
  return (message.msg_flags & MSG_CTRUNC) != 0 ? EMFILE : reply.error;
}

int copyOutOfTheWay(int fd) {
  const long copy = syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, kLowestSocket);
  return static_cast<int>(copy >= 0 ? copy : syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

uint32_t connectionNumber() { return connections.load(std::memory_order_relaxed); }

bool ownsConnection() { return owner == getpid(); }

bool isConnected() { return socketIsOurs() && ownsConnection(); }

bool deviceHasDied() {
  const DevicePage* device = devicePage;
  return device != nullptr && (device->life.load(std::memory_order_relaxed) & FUTEX_OWNER_DIED) != 0;
}

bool ringDoorbell(uint32_t qp) {
  ProcessPage* own = processPage;
  if (own == nullptr || qp >= kHandles || own->handles[qp] != kQpSends || deviceHasDied()) return false;
  const uint32_t word = (qp >> 5) & 31;
  own->bells[word] |= 1U << (qp & 31);
  own->rung |= 1U << word;
  DevicePage& device = *devicePage;
  endNap(device);
  if (own->asleep != 0 && own->asleep.exchange(0) != 0) {
    if (!socketIsOurs()) return false;
    const Request wake{.ask = Ask::kWake};
    uint32_t state = kInEventLoop;
    device.state.compare_exchange_strong(state, kWoken);
    // A full socket wakes the device just as well.
    syscall(SYS_sendto, socketFd.load(), &wake, sizeof wake, MSG_NOSIGNAL | MSG_DONTWAIT, nullptr, 0);
  }
  return true;
}

bool armCompletionQueue(uint32_t cq, bool solicitedOnly) {
  ProcessPage* own = processPage;
  if (own == nullptr || cq >= kHandles || deviceHasDied()) return false;
  const uint32_t wanted = solicitedOnly ? kCqArmedSolicited : kCqArmed;
  uint32_t state = own->handles[cq];
  while (state >= kCqIdle && state < wanted && !own->handles[cq].compare_exchange_weak(state, wanted)) {
  }
  // The poll that follows must not be made before the device can see this.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return state >= kCqIdle;
}

void giveWay() {
  const DevicePage* device = devicePage;
  if (device == nullptr) return;
  if (device->crowded.load(std::memory_order_relaxed) == 0) {
    if (++emptyPolls < kPollsBeforeYield) return;
    emptyPolls = 0;
    const uint32_t state = device->state.load(std::memory_order_relaxed);
    if (state == kNapping || state == kInEventLoop) return;
  }
  sched_yield();
}

}  // namespace soft_rdma::preload
