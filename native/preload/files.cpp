#include "native/preload/files.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstring>

#include "native/preload/device.h"
#include "native/preload/next.h"
#include "native/preload/probe.h"

namespace soft_rdma::preload {
namespace {

constexpr int kMaxDescriptors = 1 << 20;
constexpr timespec kCatchUpNap{.tv_sec = 0, .tv_nsec = 100'000};
constexpr int kCatchUpNaps = 200;

// The commands that are not simply forwarded.
constexpr uint32_t kRequestNotify = 23;
constexpr uint32_t kPostSend = 28;
constexpr uint32_t kDestroyId = 1;
constexpr uint32_t kGetEvent = 12;
struct RequestNotify {
  uint32_t command, sizes, cq, solicitedOnly;
};
struct PostSend {
  uint32_t command, sizes, response[2], qp, requests, entries, requestBytes;
};

struct Entry {
  std::atomic<FileKind> kind;
  uint32_t file;
  uint32_t connection;
  // A descriptor can be closed behind our back, as by close_range, so an entry is checked before it is used.
  dev_t device;
  ino_t inode;
  // The thread that last asked this channel of the connection manager for an event, or 0.
  std::atomic<pid_t> eventThread;
};

// Null in a program that has not opened the device. Changed only within a Conversation.
std::atomic<Entry*> entries;

Entry* entryOf(int fd) {
  Entry* table = entries.load(std::memory_order_acquire);
  if (table == nullptr || fd < 0 || fd >= kMaxDescriptors) return nullptr;
  return table[fd].kind.load(std::memory_order_acquire) == FileKind::kNone ? nullptr : table + fd;
}

bool describes(const Entry& entry, const struct stat& status) {
  return entry.inode == status.st_ino && entry.device == status.st_dev;
}

bool isCurrent(int fd, const Entry& entry) {
  struct stat status {};
  return syscall(SYS_fstat, fd, &status) == 0 && describes(entry, status);
}

// Returns 0 or an errno.
int remember(Conversation& conversation, int fd, FileKind kind, uint32_t file, uint32_t connection) {
  if (entries == nullptr) {
    void* table = mmap(nullptr, sizeof(Entry) * kMaxDescriptors, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (table == MAP_FAILED) return ENOMEM;
    entries = static_cast<Entry*>(table);
  }
  struct stat status {};
  if (fd >= kMaxDescriptors || syscall(SYS_fstat, fd, &status) != 0) return EMFILE;
  Entry& entry = entries.load()[fd];
  entry.file = file;
  entry.connection = connection;
  entry.device = status.st_dev;
  entry.inode = status.st_ino;
  entry.eventThread = 0;
  entry.kind = kind;
  return connection == connectionNumber() ? conversation.ask({.ask = Ask::kName, .fd = fd, .file = file}) : 0;
}

// Takes the descriptor that came with a reply. Returns it, or a negative errno.
int adopt(Conversation& conversation) {
  const int fd = conversation.attached;
  const Reply& reply = conversation.reply;
  const int error = remember(conversation, fd, reply.kind, reply.file, connectionNumber());
  if (error == 0) return fd;
  syscall(SYS_close, fd);
  return -error;
}

pid_t ownThread() { return static_cast<pid_t>(syscall(SYS_gettid)); }

// Linux takes so long to tear a connection down that a program's event thread has dealt with DISCONNECTED by
// the time another destroys the id and closes the channel. Programs such as rping hang or fail otherwise.
void letEventThreadCatchUp(Entry& entry) {
  const pid_t thread = entry.eventThread;
  if (thread == 0 || thread == ownThread()) return;
  for (int nap = 0; nap < kCatchUpNaps; nap++) {
    if (!isRunnable(thread)) return;
    syscall(SYS_nanosleep, &kCatchUpNap, nullptr);
  }
  entry.eventThread = 0;  // It is busy with something else.
}

void forget(int fd) {
  Entry* entry = entryOf(fd);
  if (entry == nullptr || !ownsConnection()) return;
  const int error = errno;
  letEventThreadCatchUp(*entry);
  Conversation conversation;
  entry->kind = FileKind::kNone;
  if (entry->connection == connectionNumber()) conversation.ask({.ask = Ask::kName, .fd = fd});
  errno = error;
}

// Returns `copy`, the result of duplicating `fd`.
int duplicated(int fd, int copy) {
  if (copy < 0 || copy == fd) return copy;
  const Entry* entry = entryOf(fd);
  if (entry == nullptr || !isCurrent(fd, *entry)) {
    forget(copy);
  } else if (ownsConnection()) {
    Conversation conversation;
    remember(conversation, copy, entry->kind, entry->file, entry->connection);
  }
  return copy;
}

int control(int (*next)(int, int, ...), int fd, int command, void* argument) {
  const int result = next(fd, command, argument);
  return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? duplicated(fd, result) : result;
}

void* pointerTo(uint64_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the ABI's pointers are integers
  return reinterpret_cast<void*>(address);
}

bool blocks(int fd) { return (syscall(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK) == 0; }

// A second descriptor that keeps a file open while a thread waits on it, as the kernel would. -1 if there is
// to be no wait, or no descriptor is left.
int hold(Conversation& conversation, int fd, const Entry& entry) {
  if (!blocks(fd)) return -1;
  const int copy = copyOutOfTheWay(fd);
  if (copy < 0 || remember(conversation, copy, entry.kind, entry.file, entry.connection) == 0) return copy;
  syscall(SYS_close, copy);
  return -1;
}

void letGo(void* held) {
  const int fd = *static_cast<int*>(held);
  if (fd < 0) return;
  forget(fd);
  syscall(SYS_close, fd);
}

// Returns 0 or an errno. With EAGAIN it sets `held`, if given, before another thread can close the file.
int forward(int fd, Bytes command, int* held = nullptr) {
  if (command.size > kMaxCommandBytes) return EINVAL;
  Conversation conversation;
  const Entry* entry = entryOf(fd);
  if (entry == nullptr) return EBADF;  // Another thread has just closed it.
  const Reply& reply = conversation.reply;
  Request request{.ask = Ask::kCommand, .fd = fd};
  int error = conversation.ask(request, command);
  if (error == 0 && reply.need != Need::kNothing) {
    const bool found = isAccessible(reply.address, reply.length, reply.need == Need::kWritable);
    request.finding = found ? Finding::kYes : Finding::kNo;
    if (found && reply.need == Need::kBytes) request.fetchedBytes = reply.length;
    error = conversation.ask(request, command, {pointerTo(reply.address), request.fetchedBytes});
  }
  if (error == EAGAIN && held != nullptr) *held = hold(conversation, fd, *entry);
  if (error != 0 || reply.length == 0) return error;
  void* response = pointerTo(reply.address);
  if (response == nullptr) return EFAULT;
  std::memcpy(response, reply.data, reply.length);
  if (conversation.attached < 0) return 0;
  const int opened = adopt(conversation);
  std::memcpy(response, &opened, sizeof opened);
  return opened < 0 ? -opened : 0;
}

template <typename Command>
bool matches(Bytes written, uint32_t number, Command& command) {
  if (written.size != sizeof command) return false;
  std::memcpy(&command, written.data, sizeof command);
  return command.command == number && (command.sizes & 0xffff) == sizeof command / 4;
}

bool servedInMemory(const Entry& entry, Bytes written) {
  if (entry.kind != FileKind::kVerbs || entry.connection != connectionNumber()) return false;
  if (PostSend post{}; matches(written, kPostSend, post)) return post.requests == 0 && ringDoorbell(post.qp);
  RequestNotify arm{};
  return matches(written, kRequestNotify, arm) && armCompletionQueue(arm.cq, arm.solicitedOnly != 0);
}

// Returns 0 or an errno.
int awaitEvent(int fd, Bytes written) {
  for (;;) {
    // The file is a pipe that holds a byte while there are events. Reading it blocks, is interrupted and is
    // cancelled just as the kernel's wait would be.
    char token = 0;
    const ssize_t length = read(fd, &token, 1);
    if (length <= 0) return length == 0 ? EIO : errno;
    if (const int error = forward(fd, written); error != EAGAIN) return error;
  }
}

// Returns 0 or an errno.
int command(int fd, Entry& entry, Bytes written) {
  uint32_t number = 0;
  if (entry.kind == FileKind::kConnectionManager && written.size >= sizeof number)
    std::memcpy(&number, written.data, sizeof number);
  if (number == kDestroyId) letEventThreadCatchUp(entry);
  if (number != kGetEvent) return forward(fd, written);
  // A thread that does not wait cannot hang, and may well be spinning.
  entry.eventThread = blocks(fd) ? ownThread() : 0;
  int held = -1;
  int error = forward(fd, written, &held);
  if (error != EAGAIN) return error;
  pthread_cleanup_push(letGo, &held);
  error = awaitEvent(held < 0 ? fd : held, written);
  pthread_cleanup_pop(1);
  return error;
}

}  // namespace

int openDeviceFile(FileKind kind, int flags) {
  Conversation conversation;
  const int error = conversation.ask({.ask = Ask::kOpen, .file = static_cast<uint32_t>(kind)});
  const int fd = error == 0 ? adopt(conversation) : -error;
  if (fd < 0) {
    errno = -fd;
    return -1;
  }
  if ((flags & O_NONBLOCK) != 0) syscall(SYS_fcntl, fd, F_SETFL, O_NONBLOCK);
  if ((flags & O_CLOEXEC) == 0) syscall(SYS_fcntl, fd, F_SETFD, 0);
  return fd;
}

void disguise(int fd, struct stat& status) {
  const Entry* entry = entryOf(fd);
  if (entry == nullptr || entry->kind == FileKind::kEvents || !describes(*entry, status)) return;
  status.st_mode = S_IFCHR | 0666;
  status.st_rdev = makedev(1, 3);  // The nodes in the run's folder are links to /dev/null.
  status.st_size = 0;
}

SOFT_RDMA_HOOK(ssize_t, write, int fd, const void* data, size_t size) {
  Entry* entry = entryOf(fd);
  if (entry == nullptr || entry->kind == FileKind::kEvents || data == nullptr)
    return next_write()(fd, data, size);
  if (servedInMemory(*entry, {data, size})) return static_cast<ssize_t>(size);
  if (!isCurrent(fd, *entry)) {
    forget(fd);
    return next_write()(fd, data, size);
  }
  const int before = errno;
  const int error = command(fd, *entry, {data, size});
  errno = error == 0 ? before : error;
  return error == 0 ? static_cast<ssize_t>(size) : -1;
}

SOFT_RDMA_HOOK(int, close, int fd) {
  forget(fd);
  return next_close()(fd);
}

SOFT_RDMA_HOOK(int, dup, int fd) { return duplicated(fd, next_dup()(fd)); }
SOFT_RDMA_HOOK(int, dup2, int fd, int copy) { return duplicated(fd, next_dup2()(fd, copy)); }
SOFT_RDMA_HOOK(int, dup3, int fd, int copy, int flags) {
  return duplicated(fd, next_dup3()(fd, copy, flags));
}

#define SOFT_RDMA_FCNTL(name)                             \
  SOFT_RDMA_HOOK(int, name, int fd, int command, ...) {   \
    va_list list;                                         \
    va_start(list, command);                              \
    void* argument = va_arg(list, void*);                 \
    va_end(list);                                         \
    return control(next_##name(), fd, command, argument); \
  }
SOFT_RDMA_FCNTL(fcntl)
SOFT_RDMA_FCNTL(fcntl64)

}  // namespace soft_rdma::preload
