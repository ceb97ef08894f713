// What no packaged program does. `scenario NAME` exits with 0 if all went as it would on Linux.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) \
  ((condition) ? (void)0 \
               : (fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #condition, errno), _exit(1)))

enum {
  BYTES = 1 << 18,
  RIGHTS =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
};

struct card {
  uint32_t qpn, rkey;
  uint64_t addr;
};

struct side {
  struct ibv_context* context;
  struct ibv_pd* pd;
  struct ibv_comp_channel* channel;
  struct ibv_cq* cq;
  struct ibv_srq* srq;
  struct ibv_qp* qp;
  struct ibv_mr* mr;
  char* bytes;
  struct card own, peer;
};

static struct ibv_context* open_device(void) {
  struct ibv_device** list = ibv_get_device_list(NULL);
  CHECK(list && list[0]);
  struct ibv_context* context = ibv_open_device(list[0]);
  CHECK(context);
  ibv_free_device_list(list);
  return context;
}

static struct side make(int shared) {
  struct side s = {.context = open_device()};
  CHECK((s.pd = ibv_alloc_pd(s.context)) && (s.channel = ibv_create_comp_channel(s.context)));
  CHECK(s.cq = ibv_create_cq(s.context, 15, NULL, s.channel, 0));
  s.bytes = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(s.mr = ibv_reg_mr(s.pd, s.bytes, BYTES, RIGHTS));
  if (shared) CHECK(s.srq = ibv_create_srq(s.pd, &(struct ibv_srq_init_attr){.attr = {7, 1}}));
  struct ibv_qp_init_attr init = {
      .send_cq = s.cq, .recv_cq = s.cq, .srq = s.srq, .cap = {7, 7, 1, 1}, .qp_type = IBV_QPT_RC};
  CHECK(s.qp = ibv_create_qp(s.pd, &init));
  s.own = (struct card){s.qp->qp_num, s.mr->rkey, (uintptr_t)s.bytes};
  return s;
}

static void unmake(struct side* s) {
  CHECK(!ibv_destroy_qp(s->qp) && !ibv_dereg_mr(s->mr) && !ibv_destroy_cq(s->cq));
  CHECK(!ibv_destroy_comp_channel(s->channel) && !ibv_dealloc_pd(s->pd) && !ibv_close_device(s->context));
  munmap(s->bytes, BYTES);
}

static void join(struct side* s, struct card peer) {
  struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                             .port_num = 1,
                             .qp_access_flags = RIGHTS,
                             .path_mtu = IBV_MTU_4096,
                             .dest_qp_num = peer.qpn,
                             .max_dest_rd_atomic = 1,
                             .max_rd_atomic = 1,
                             .min_rnr_timer = 12,
                             .timeout = 9,
                             .retry_cnt = 7,
                             .rnr_retry = 7,
                             .ah_attr = {.is_global = 1, .port_num = 1}};
  s->peer = peer;
  CHECK(!ibv_query_gid(s->context, 1, 0, &attr.ah_attr.grh.dgid));
  CHECK(!ibv_modify_qp(s->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
  attr.qp_state = IBV_QPS_RTR;
  CHECK(!ibv_modify_qp(s->qp, &attr,
                       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
  attr.qp_state = IBV_QPS_RTS;
  CHECK(!ibv_modify_qp(s->qp, &attr,
                       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                           IBV_QP_MAX_QP_RD_ATOMIC));
}

static void couple(struct side* a, struct side* b, int shared) {
  *a = make(0);
  *b = make(shared);
  join(a, b->own);
  join(b, a->own);
}

static int post(struct side* s, enum ibv_wr_opcode opcode, uint32_t length, unsigned flags) {
  struct ibv_sge sge = {s->own.addr, length, s->mr->lkey};
  struct ibv_send_wr *bad,
      wr = {.wr_id = UINT64_MAX - 1, .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = flags};
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
    wr.wr.atomic = (typeof(wr.wr.atomic)){s->peer.addr, 1, 0, s->peer.rkey};
  else
    wr.wr.rdma = (typeof(wr.wr.rdma)){s->peer.addr, s->peer.rkey};
  return ibv_post_send(s->qp, &wr, &bad);
}

static void receive(struct side* s, uint64_t id) {
  struct ibv_sge sge = {s->own.addr, BYTES, s->mr->lkey};
  struct ibv_recv_wr *bad, wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1};
  CHECK(!(s->srq ? ibv_post_srq_recv(s->srq, &wr, &bad) : ibv_post_recv(s->qp, &wr, &bad)));
}

static struct ibv_wc next(struct side* s) {
  struct ibv_wc wc;
  int count;
  while ((count = ibv_poll_cq(s->cq, 1, &wc)) == 0) usleep(20);
  CHECK(count == 1);
  return wc;
}

static enum ibv_wc_status run(struct side* s, enum ibv_wr_opcode opcode, uint32_t length) {
  CHECK(!post(s, opcode, length, IBV_SEND_SIGNALED));
  struct ibv_wc wc = next(s);
  CHECK(wc.wr_id == UINT64_MAX - 1);
  return wc.status;
}

static int readable(int fd) { return poll(&(struct pollfd){fd, POLLIN}, 1, 0); }

static void expect_event(struct side* s, enum ibv_event_type type) {
  struct ibv_async_event event;
  CHECK(!ibv_get_async_event(s->context, &event) && event.event_type == type);
  ibv_ack_async_event(&event);
}

static void succeeds(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void bad_memory(void) {
  struct side a, b;
  couple(&a, &b, 0);
  void* constant = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(!ibv_reg_mr(a.pd, constant, 4096, RIGHTS) && errno == EFAULT && ibv_reg_mr(a.pd, constant, 4096, 0));
  CHECK(!ibv_reg_mr(a.pd, (void*)4096, 4096, 0) && errno == EFAULT);
  munmap(b.bytes + BYTES / 2, BYTES / 2);
  CHECK(run(&a, IBV_WR_RDMA_WRITE, BYTES / 2) == IBV_WC_SUCCESS &&
        run(&a, IBV_WR_RDMA_WRITE, BYTES) != IBV_WC_SUCCESS);
  couple(&a, &b, 0);
  munmap(a.bytes, BYTES);
  CHECK(run(&a, IBV_WR_RDMA_WRITE, 64) == IBV_WC_LOC_PROT_ERR);
}

static void wrong_key(void) {
  struct side a, b;
  couple(&a, &b, 0);
  a.peer.rkey ^= 1;
  for (int i = 0; i < 3; i++) receive(&a, i);
  CHECK(run(&a, IBV_WR_RDMA_WRITE, 64) == IBV_WC_REM_ACCESS_ERR);
  for (int i = 0; i < 3; i++) CHECK(next(&a).status == IBV_WC_WR_FLUSH_ERR);
  expect_event(&b, IBV_EVENT_QP_ACCESS_ERR);
  usleep(50000);
  receive(&a, 9);
  CHECK(next(&a).wr_id == 9);
}

static void flood(void) {
  struct ibv_context* context = open_device();
  for (int i = 0; i < 1000; i++) CHECK(!ibv_create_cq(context, (1 << 24) + i, NULL, NULL, 0));
}

static void queues(void) {
  struct side a, b;
  struct ibv_cq* cq;
  void* unused;
  couple(&a, &b, 1);
  for (int i = 0; i < 4; i++) receive(&b, i);
  CHECK(!ibv_modify_srq(b.srq, &(struct ibv_srq_attr){.max_wr = 40, .srq_limit = 2},
                        IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT));
  CHECK(!ibv_req_notify_cq(b.cq, 1));
  CHECK(!run(&a, IBV_WR_SEND, 8) && !run(&a, IBV_WR_SEND, 8) && !ibv_resize_cq(b.cq, 100));
  CHECK(!readable(b.channel->fd) && !readable(b.context->async_fd));
  CHECK(!post(&a, IBV_WR_SEND, 8, IBV_SEND_SOLICITED) && !ibv_get_cq_event(b.channel, &cq, &unused) &&
        cq == b.cq);
  ibv_ack_cq_events(cq, 1);
  expect_event(&b, IBV_EVENT_SRQ_LIMIT_REACHED);
  for (int i = 0; i < 3; i++) CHECK(next(&b).wr_id == i);

  // A send waits for its receive, and sends that ask for no completion do not fill the queue for good.
  CHECK(!run(&a, IBV_WR_SEND, 8) && !post(&a, IBV_WR_SEND, 8, IBV_SEND_SIGNALED) && !usleep(20000));
  receive(&b, 4);
  CHECK(next(&a).status == IBV_WC_SUCCESS);
  for (int i = 0; i < 100; i++)
    while (post(&a, IBV_WR_RDMA_WRITE, 8, 0)) usleep(100);

  // An overrun, and a queue that is destroyed with events that were never read.
  CHECK(!ibv_req_notify_cq(a.cq, 0));
  for (int i = 0; i < 16; i++)
    while (post(&a, IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED)) usleep(100);
  expect_event(&a, IBV_EVENT_CQ_ERR);
  unmake(&a);
}

static void descriptors(void) {
  struct side a, b;
  couple(&a, &b, 0);
  int fd = a.context->cmd_fd;
  a.context->cmd_fd = fcntl(fd, F_DUPFD, 100);
  close(fd);
  CHECK(!run(&a, IBV_WR_RDMA_WRITE, 8) && ibv_alloc_pd(a.context));
  // Its old number is an ordinary file's now.
  int null = open("/dev/null", O_WRONLY);
  CHECK(dup2(null, fd) == fd && write(fd, "12345678", 8) == 8);

  pid_t child = fork();
  if (child == 0) {
    CHECK(!ibv_alloc_pd(a.context) && errno == EACCES && post(&b, IBV_WR_RDMA_WRITE, 8, 0));
    uint32_t parents = a.qp->handle;
    struct ibv_qp stolen = *a.qp;
    stolen.context = open_device();
    CHECK(stolen.handle == parents &&
          ibv_modify_qp(&stolen, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    close(a.context->cmd_fd);
    execlp("ibv_devinfo", "ibv_devinfo", NULL);
  }
  succeeds(child);
  if ((child = vfork()) == 0) _exit(close(a.context->cmd_fd));
  succeeds(child);
  CHECK(!run(&a, IBV_WR_RDMA_WRITE, 8) && ibv_alloc_pd(a.context));
}

// An exec that fails leaves the device usable, and one that succeeds gets its arguments.
static void exec(void) {
  struct side a, b;
  couple(&a, &b, 0);
  CHECK(execl("/nowhere", "nowhere", NULL) && errno == ENOENT && !run(&a, IBV_WR_RDMA_WRITE, 64));
  execle("/bin/sh", "sh", "-c", "test $0$WORD = onetwo", "one", NULL, (char*[]){"WORD=two", NULL});
  CHECK(0);
}

static struct side counter;
static int null_fd;

static void on_signal(int number) {
  CHECK(write(null_fd, &number, 1) == 1 && !close(dup(counter.context->cmd_fd)));
}

static void* add(void* unused) {
  for (int round = 0; round < 10; round++) {
    struct side a = make(0), b = counter;
    struct ibv_qp_init_attr init = {.send_cq = b.cq, .recv_cq = b.cq, .qp_type = IBV_QPT_RC};
    CHECK(b.qp = ibv_create_qp(b.pd, &init));
    b.own.qpn = b.qp->qp_num;
    join(&a, b.own);
    join(&b, a.own);
    for (int i = 0; i < 25; i++) CHECK(!run(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
    CHECK(!ibv_destroy_qp(b.qp));
    unmake(&a);
  }
  return unused;
}

static void threads(void) {
  pthread_t all[4];
  counter = make(0);
  null_fd = open("/dev/null", O_WRONLY);
  signal(SIGALRM, on_signal);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);
  for (int i = 0; i < 4; i++) pthread_create(all + i, NULL, add, NULL);
  for (int i = 0; i < 4; i++) pthread_join(all[i], NULL);
  CHECK(*(uint64_t*)counter.bytes == 1000);
}

static void wide_iova(void) {
  struct side a, b;
  couple(&a, &b, 0);
  struct ibv_mr* high = ibv_reg_mr_iova(b.pd, b.bytes, BYTES, 0xfedcba9876540000, RIGHTS);
  CHECK(high);
  a.peer = (struct card){0, high->rkey, 0xfedcba9876540003};
  strcpy(a.bytes, "far");
  CHECK(!run(&a, IBV_WR_RDMA_WRITE, 4) && !strcmp(b.bytes + 3, "far"));
}

static void high_bits(void) {
  struct side a, b;
  couple(&a, &b, 0);
  a.own.addr += 1ull << 60;
  CHECK(run(&a, IBV_WR_RDMA_WRITE, 4) == IBV_WC_LOC_PROT_ERR);
  couple(&a, &b, 0);
  b.own.addr += 1ull << 60;
  receive(&b, 1);
  CHECK(run(&a, IBV_WR_SEND, 4) && next(&b).status == IBV_WC_LOC_PROT_ERR);
  couple(&a, &b, 0);
  CHECK(a.mr = ibv_reg_mr_iova(a.pd, a.bytes, BYTES, a.own.addr = 0xfedcba9876540000, RIGHTS));
  CHECK(!run(&a, IBV_WR_RDMA_WRITE, 4));
}

static void failed_exec(void) {
  struct side a, b;
  couple(&a, &b, 0);
  CHECK(execl("/missing", "missing", NULL) && errno == ENOENT && !mprotect(b.bytes, BYTES, PROT_READ));
  CHECK(run(&a, IBV_WR_RDMA_WRITE, 4));
}

static void closed_socket(void) {
  struct ibv_context* context = open_device();
  closefrom(100);
  CHECK(!ibv_alloc_pd(context) && errno == EACCES);
}

static _Atomic pid_t waiting_thread;

static int is_reading(pid_t thread) {
  char path[64];
  long call = -1;
  sprintf(path, "/proc/self/task/%d/syscall", thread);
  FILE* file = fopen(path, "r");
  CHECK(file);
  int found = fscanf(file, "%ld", &call);
  fclose(file);
  return found == 1 && call == SYS_read;
}

static void* await_event(void* channel) {
  waiting_thread = gettid();
  struct rdma_event_channel copy = *(struct rdma_event_channel*)channel;
  struct rdma_cm_event* event;
  return rdma_get_cm_event(&copy, &event) ? channel : NULL;
}

// The wait outlasts the descriptor, and still gets its event.
static void closed_channel(void) {
  struct rdma_event_channel* channel = rdma_create_event_channel();
  struct rdma_cm_id* id;
  pthread_t waiter;
  CHECK(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
  CHECK(!pthread_create(&waiter, NULL, await_event, channel));
  while (!waiting_thread || !is_reading(waiting_thread)) usleep(1000);
  int old = channel->fd;
  CHECK((channel->fd = dup(old)) >= 0 && !close(old));
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  void* failed;
  CHECK(!rdma_resolve_addr(id, NULL, (void*)&address, 1000) && !pthread_join(waiter, &failed) && !failed);
}

static void expect_cm_event(struct rdma_event_channel* channel, enum rdma_cm_event_type type) {
  struct rdma_cm_event* event;
  CHECK(!rdma_get_cm_event(channel, &event) && event->event == type && !rdma_ack_cm_event(event));
}

static struct rdma_cm_id* resolve(struct rdma_event_channel* channel, struct sockaddr* address) {
  struct rdma_cm_id* id;
  CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) && !rdma_resolve_addr(id, NULL, address, 1000));
  expect_cm_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
  CHECK(!rdma_resolve_route(id, 1000));
  expect_cm_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
  return id;
}

static void call(struct rdma_event_channel* channel, struct sockaddr* address) {
  CHECK(!rdma_connect(resolve(channel, address), &(struct rdma_conn_param){.qp_num = 100}));
}

static void add_qp(struct rdma_cm_id* id) {
  CHECK(!rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC}));
}

static double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

// A server that has yet to poll its last receive hears of the disconnection late, but it does hear.
static void unpolled(void) {
  struct rdma_event_channel *server = rdma_create_event_channel(), *client = rdma_create_event_channel();
  struct sockaddr_in address = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}};
  struct rdma_cm_id *listener, *caller = resolve(client, (void*)&address);
  CHECK(!rdma_create_id(server, &listener, NULL, RDMA_PS_TCP) && !rdma_bind_addr(listener, (void*)&address));
  add_qp(caller);
  CHECK(!rdma_listen(listener, 1) && !rdma_connect(caller, NULL));
  struct rdma_cm_event* request;
  CHECK(!rdma_get_cm_event(server, &request));
  struct rdma_cm_id* callee = request->id;
  add_qp(callee);
  CHECK(!ibv_post_recv(callee->qp, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr*){0}));
  CHECK(!rdma_accept(callee, NULL) && !rdma_ack_cm_event(request));
  expect_cm_event(client, RDMA_CM_EVENT_ESTABLISHED);
  expect_cm_event(server, RDMA_CM_EVENT_ESTABLISHED);
  struct ibv_send_wr *bad, send = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  CHECK(!ibv_post_send(caller->qp, &send, &bad) && !next(&(struct side){.cq = caller->send_cq}).status);

  const double start_ms = now_ms();
  CHECK(!rdma_disconnect(caller));
  expect_cm_event(server, RDMA_CM_EVENT_DISCONNECTED);
  CHECK(now_ms() - start_ms > 150 && !next(&(struct side){.cq = callee->recv_cq}).status);
}

// The second call comes before its listener, as perftest's may. The third never gets one.
static void late_listener(void) {
  struct rdma_event_channel *server = rdma_create_event_channel(), *client = rdma_create_event_channel();
  struct sockaddr_in address = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}};
  for (int round = 0; round < 2; round++) {
    struct rdma_cm_id* listener;
    if (round == 1) call(client, (void*)&address);
    CHECK(!rdma_create_id(server, &listener, NULL, RDMA_PS_TCP) &&
          !rdma_bind_addr(listener, (void*)&address));
    CHECK(!readable(client->fd) && !rdma_listen(listener, 1));
    if (round == 0) call(client, (void*)&address);
    expect_cm_event(server, RDMA_CM_EVENT_CONNECT_REQUEST);
    CHECK(!rdma_destroy_id(listener));
  }
  call(client, (void*)&address);
  expect_cm_event(client, RDMA_CM_EVENT_REJECTED);
}

// Requests that are posted together may be copied together. The one that meets a hole fails, and no other.
static void fault_in_list(enum ibv_wr_opcode opcode, int hole_is_local) {
  enum { COUNT = 7, BAD = 4, STEP = BYTES / 8 };
  struct side a, b;
  struct ibv_sge sges[COUNT];
  struct ibv_send_wr wrs[COUNT], *bad;
  couple(&a, &b, 0);
  if (opcode == IBV_WR_SEND) receive(&b, 0);
  CHECK(!run(&a, opcode, 8) && (opcode != IBV_WR_SEND || !next(&b).status));
  char *from = (opcode == IBV_WR_RDMA_READ ? b : a).bytes, *to = (opcode == IBV_WR_RDMA_READ ? a : b).bytes;
  for (int i = 0; i < COUNT; i++) {
    memset(from + i * STEP, 1 + i, STEP);
    struct ibv_sge place = {b.own.addr + i * STEP, STEP, b.mr->lkey};
    struct ibv_recv_wr *unposted, wr = {.sg_list = &place, .num_sge = 1};
    CHECK(!ibv_post_recv(b.qp, &wr, &unposted));
    sges[i] = (struct ibv_sge){a.own.addr + i * STEP, STEP, a.mr->lkey};
    wrs[i] = (struct ibv_send_wr){i,
                                  i + 1 < COUNT ? wrs + i + 1 : NULL,
                                  sges + i,
                                  1,
                                  opcode,
                                  IBV_SEND_SIGNALED,
                                  .wr.rdma = {place.addr, b.own.rkey}};
  }
  CHECK(!munmap((hole_is_local ? a : b).bytes + (BAD + 1) * STEP - getpagesize(), getpagesize()));
  CHECK(!ibv_post_send(a.qp, wrs, &bad));
  for (int i = 0; i < COUNT; i++) {
    struct ibv_wc wc = next(&a);
    CHECK(wc.wr_id == i && !wc.status == (i < BAD) && (wc.status == IBV_WC_WR_FLUSH_ERR) == (i > BAD));
    if (i == BAD)
      CHECK((wc.status == IBV_WC_LOC_PROT_ERR) == hole_is_local);
    else
      CHECK(to[i * STEP] == (i < BAD ? 1 + i : 0) && to[(i + 1) * STEP - 1] == to[i * STEP]);
  }
}

static void faults_in_lists(void) {
  for (int local = 0; local < 2; local++)
    fault_in_list(IBV_WR_SEND, local), fault_in_list(IBV_WR_RDMA_WRITE, local),
        fault_in_list(IBV_WR_RDMA_READ, local);
}

static void kill_later(union sigval victim) { kill(victim.sival_int, SIGKILL); }

// Each victim trades requests with us until it is killed, at any moment from its connection on.
static void kills(int count) {
  for (int round = 0; round < count; round++) {
    int down[2], up[2];
    CHECK(!pipe(down) && !pipe(up));
    pid_t victim = fork();
    struct side s = make(0);
    CHECK(write(victim ? down[1] : up[1], &s.own, sizeof s.own) &&
          read(victim ? up[0] : down[0], &s.peer, sizeof s.peer));
    join(&s, s.peer);
    CHECK(write(victim ? down[1] : up[1], "", 1) && read(victim ? up[0] : down[0], s.bytes, 1));
    if (victim == 0)
      for (;;) run(&s, IBV_WR_RDMA_READ, BYTES), ibv_reg_mr(s.pd, s.bytes, 4096, RIGHTS);
    timer_t timer;
    struct sigevent event = {
        .sigev_notify = SIGEV_THREAD, .sigev_notify_function = kill_later, .sigev_value.sival_int = victim};
    CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer));
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1 + rand() % 5000000}, NULL);
    while (run(&s, rand() % 2 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, 1 + rand() % BYTES) == IBV_WC_SUCCESS) {
    }
    int status;
    CHECK(waitpid(victim, &status, 0) == victim && WTERMSIG(status) == SIGKILL);
    timer_delete(timer);
    for (int i = 0; i < 2; i++) close(down[i]), close(up[i]);
    unmake(&s);
  }
}

// Says "ready", and expects the device to be killed.
static void orphan(void) {
  struct side a, b;
  struct ibv_cq* cq;
  struct ibv_wc wc;
  struct ibv_async_event event;
  void* unused;
  couple(&a, &b, 0);
  CHECK(!run(&a, IBV_WR_RDMA_WRITE, 8) && !ibv_req_notify_cq(a.cq, 0));
  struct ibv_cq_ex* extended = ibv_create_cq_ex(a.context, &(struct ibv_cq_init_attr_ex){.cqe = 1});
  CHECK(extended && ibv_start_poll(extended, &(struct ibv_poll_cq_attr){}) == ENOENT);
  dprintf(1, "ready\n");
  CHECK(ibv_get_cq_event(a.channel, &cq, &unused) && ibv_get_async_event(b.context, &event));
  CHECK(ibv_poll_cq(a.cq, 1, &wc) < 0 && post(&a, IBV_WR_SEND, 8, 0) && !ibv_alloc_pd(a.context) &&
        errno == EIO);
  CHECK(ibv_start_poll(extended, &(struct ibv_poll_cq_attr){}) == EIO);
}

static void undumpable(void) {
  prctl(PR_SET_DUMPABLE, 0);
  struct ibv_pd* pd = ibv_alloc_pd(open_device());
  CHECK(!ibv_reg_mr(pd, &pd, sizeof pd, 0) && errno == EPERM);
}

int main(int argc, char** argv) {
#define SCENARIO(name, ...) \
  if (argc > 1 && !strcmp(argv[1], #name)) return name(__VA_ARGS__), 0
  SCENARIO(bad_memory);
  SCENARIO(wrong_key);
  SCENARIO(flood);
  SCENARIO(queues);
  SCENARIO(descriptors);
  SCENARIO(exec);
  SCENARIO(threads);
  SCENARIO(wide_iova);
  SCENARIO(high_bits);
  SCENARIO(failed_exec);
  SCENARIO(closed_socket);
  SCENARIO(closed_channel);
  SCENARIO(late_listener);
  SCENARIO(unpolled);
  SCENARIO(faults_in_lists);
  SCENARIO(kills, atoi(argv[2]));
  SCENARIO(orphan);
  SCENARIO(undumpable);
  return 2;
}
