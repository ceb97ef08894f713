// A long cable between two network namespaces, for kernels without netem.
// Usage: delay-line PID PID MICROSECONDS LOSS
// It makes the device `wire` in each process's namespace, prints a line, and runs until its input ends.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { MTU = 1500, SLOTS = 1 << 15, BURST = 64 };

// The delay is the same for all, so one queue serves both directions. What finds it full is lost.
static struct packet {
  long long due;
  int to, length;
  char bytes[MTU];
} queue[SLOTS];

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static int open_wire(const char* pid) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%s/ns/net", pid);
  struct ifreq request = {.ifr_name = "wire", .ifr_flags = IFF_TUN | IFF_NO_PI};
  if (setns(open(path, O_RDONLY), CLONE_NEWNET) < 0) err(1, "cannot enter %s", path);
  const int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  if (fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0) err(1, "cannot make a TUN device");
  return fd;
}

int main(int count, char** arguments) {
  if (count != 5) errx(2, "usage: delay-line PID PID MICROSECONDS LOSS");
  struct pollfd fds[] = {{open_wire(arguments[1]), POLLIN, 0}, {open_wire(arguments[2]), POLLIN, 0}, {0, POLLIN, 0}};
  const long long delay = 1000 * atoll(arguments[3]);
  const double loss = atof(arguments[4]);
  unsigned first = 0, end = 0;
  srand48(now());
  puts("ready");
  fflush(stdout);
  while (fds[2].revents == 0) {
    const long long left = first == end ? 1000000000 : queue[first % SLOTS].due - now();
    const struct timespec pause = {left > 0 ? left / 1000000000 : 0, left > 0 ? left % 1000000000 : 0};
    ppoll(fds, 3, &pause, NULL);
    for (int side = 0; side < 2; side++) {
      for (int taken = 0; taken < BURST && fds[side].revents != 0; taken++) {
        struct packet* packet = &queue[end % SLOTS];
        if ((packet->length = read(fds[side].fd, packet->bytes, MTU)) <= 0) break;
        packet->to = fds[1 - side].fd;
        packet->due = now() + delay;
        if (drand48() >= loss && end - first < SLOTS - 1) end++;
      }
    }
    for (const long long time = now(); first != end && queue[first % SLOTS].due <= time; first++) {
      const struct packet* packet = &queue[first % SLOTS];
      if (write(packet->to, packet->bytes, packet->length) < 0) continue;  // The device is not up yet.
    }
  }
}
