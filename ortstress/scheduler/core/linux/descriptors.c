// Waits on sockets and pipes, in every library. The thread parks until its call would not block, and then makes it.
//
// A read parks even if its bytes are there already: whether they are depends on real time, and a schedule must not.
#include "linux.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

typedef struct {
  struct pollfd* descriptors;
  nfds_t count;
} poll_set;

static bool is_any_ready(void* subject) {
  poll_set* set = subject;
  return poll(set->descriptors, set->count, 0) != 0;
}

static outside_party widest_party(void* subject) {
  poll_set* set = subject;
  outside_party widest = THIS_PROCESS;
  for (nfds_t i = 0; i < set->count && widest != ANYONE; i++) {
    outside_party party = set->descriptors[i].fd < 0 ? THIS_PROCESS : party_of_descriptor(set->descriptors[i].fd);
    if (party > widest) widest = party;
  }
  return widest;
}

// Returns false if the time ran out.
static bool await_any(struct pollfd* descriptors, nfds_t count, int64_t timeout_ns) {
  int64_t deadline = clock_ns + timeout_ns;
  poll_set set = {descriptors, count};
  wait_reason reason = {.is_ready = is_any_ready, .party = widest_party, .subject = &set, .flags = count ? 0 : SLEEPS};
  // Another thread may have taken the bytes before this one's turn came.
  do {
    reason.timeout_ns = !timeout_ns ? 0 : deadline > clock_ns ? deadline - clock_ns : 1;
    if (!await_in_call(reason)) return false;
  } while (waiter() && !is_any_ready(&set));
  return true;
}

static int64_t from_milliseconds(int timeout) { return timeout < 0 ? 0 : timeout * (int64_t)MILLISECOND; }

HOOK(int, poll, struct pollfd* descriptors, nfds_t count, int timeout) {
  if (declares_waits() && timeout && !await_any(descriptors, count, from_milliseconds(timeout))) timeout = 0;
  return real_poll(descriptors, count, timeout);
}

HOOK(int, ppoll, struct pollfd* descriptors, nfds_t count, const struct timespec* limit, const sigset_t* mask) {
  bool waits = declares_waits() && (!limit || nanoseconds(limit));
  if (waits && !await_any(descriptors, count, limit ? nanoseconds(limit) : 0))
    return real_ppoll(descriptors, count, &(struct timespec){0}, mask);
  return real_ppoll(descriptors, count, limit, mask);
}

static int await_events(int epoll, int timeout) {
  bool waits = declares_waits() && timeout;
  return waits && !await_any(&(struct pollfd){epoll, POLLIN, 0}, 1, from_milliseconds(timeout)) ? 0 : timeout;
}

HOOK(int, epoll_wait, int epoll, struct epoll_event* events, int most, int timeout) {
  return real_epoll_wait(epoll, events, most, await_events(epoll, timeout));
}

HOOK(int, epoll_pwait, int epoll, struct epoll_event* events, int most, int timeout, const sigset_t* mask) {
  return real_epoll_pwait(epoll, events, most, await_events(epoll, timeout), mask);
}

static short if_in(fd_set* set, int descriptor, short event) { return set && FD_ISSET(descriptor, set) ? event : 0; }

HOOK(int, select, int end, fd_set* reads, fd_set* writes, fd_set* errors, struct timeval* limit) {
  int64_t timeout_ns = limit ? limit->tv_sec * (int64_t)SECOND + limit->tv_usec * 1000LL : 0;
  if (declares_waits() && (!limit || timeout_ns > 0) && end <= FD_SETSIZE) {
    struct pollfd descriptors[FD_SETSIZE];
    nfds_t count = 0;
    for (int each = 0; each < end; each++) {
      short events = if_in(reads, each, POLLIN) | if_in(writes, each, POLLOUT) | if_in(errors, each, POLLPRI);
      if (events) descriptors[count++] = (struct pollfd){each, events, 0};
    }
    if (!await_any(descriptors, count, timeout_ns)) *limit = (struct timeval){0, 0};
  }
  return real_select(end, reads, writes, errors, limit);
}

static bool may_block(int descriptor, int flags) {
  struct stat file;
  if (!declares_waits() || flags & MSG_DONTWAIT) return false;
  int saved_errno = errno;
  bool is_stream = !fstat(descriptor, &file) && !S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode) &&
                   !S_ISCHR(file.st_mode) && !S_ISBLK(file.st_mode);
  errno = saved_errno;
  return is_stream && !(fcntl(descriptor, F_GETFL) & O_NONBLOCK);
}

// Returns false, with errno set, if the socket's own timeout ran out.
static bool await_event(int descriptor, short event) {
  struct timeval limit = {0, 0};
  int saved_errno = errno;
  getsockopt(descriptor, SOL_SOCKET, event == POLLIN ? SO_RCVTIMEO : SO_SNDTIMEO, &limit, &(socklen_t){sizeof limit});
  bool in_time =
      await_any(&(struct pollfd){descriptor, event, 0}, 1, limit.tv_sec * (int64_t)SECOND + limit.tv_usec * 1000LL);
  errno = in_time ? saved_errno : EAGAIN;
  return in_time;
}

static bool await_input(int descriptor, int flags) {
  return !may_block(descriptor, flags) || await_event(descriptor, POLLIN);
}

static bool await_room(int descriptor) {
  return poll(&(struct pollfd){descriptor, POLLOUT, 0}, 1, 0) || await_event(descriptor, POLLOUT);
}

HOOK(ssize_t, read, int descriptor, void* bytes, size_t size) {
  return !size || await_input(descriptor, 0) ? real_read(descriptor, bytes, size) : -1;
}

HOOK(ssize_t, readv, int descriptor, const struct iovec* parts, int count) {
  return await_input(descriptor, 0) ? real_readv(descriptor, parts, count) : -1;
}

HOOK(ssize_t, recv, int descriptor, void* bytes, size_t size, int flags) {
  return await_input(descriptor, flags) ? real_recv(descriptor, bytes, size, flags) : -1;
}

HOOK(ssize_t, recvfrom, int descriptor, void* bytes, size_t size, int flags, void* from, socklen_t* length) {
  return await_input(descriptor, flags) ? real_recvfrom(descriptor, bytes, size, flags, from, length) : -1;
}

HOOK(ssize_t, recvmsg, int descriptor, struct msghdr* message, int flags) {
  return await_input(descriptor, flags) ? real_recvmsg(descriptor, message, flags) : -1;
}

HOOK(int, accept, int descriptor, void* from, socklen_t* length) {
  return await_input(descriptor, 0) ? real_accept(descriptor, from, length) : -1;
}

HOOK(int, accept4, int descriptor, void* from, socklen_t* length, int flags) {
  return await_input(descriptor, 0) ? real_accept4(descriptor, from, length, flags) : -1;
}

// A blocking write returns only when all is written, so it goes in parts that each have room.
static ssize_t write_in_parts(int descriptor, const char* bytes, size_t size, int flags, bool is_socket) {
  size_t done = 0;
  do {
    size_t left = size - done;
    ssize_t written = -1;
    if (await_room(descriptor))
      written = is_socket ? send(descriptor, bytes + done, left, flags | MSG_DONTWAIT)
                          : write(descriptor, bytes + done, left < PIPE_BUF ? left : PIPE_BUF);
    if (written < 0) return done ? (ssize_t)done : -1;
    done += written;
  } while (done < size);
  return done;
}

HOOK(ssize_t, write, int descriptor, const void* bytes, size_t size) {
  struct stat file;
  if (!may_block(descriptor, 0) || fstat(descriptor, &file)) return real_write(descriptor, bytes, size);
  return write_in_parts(descriptor, bytes, size, 0, S_ISSOCK(file.st_mode));
}

HOOK(ssize_t, send, int descriptor, const void* bytes, size_t size, int flags) {
  if (!may_block(descriptor, flags)) return real_send(descriptor, bytes, size, flags);
  return write_in_parts(descriptor, bytes, size, flags, true);
}

HOOK(int, connect, int descriptor, const void* to, socklen_t length) {
  if (!may_block(descriptor, 0)) return real_connect(descriptor, to, length);
  sched_begin_outside();
  int status = real_connect(descriptor, to, length);
  sched_end_outside();
  return status;
}

const hook_row descriptor_hooks[] = {
    ROW(poll),     ROW(ppoll),   ROW(epoll_wait), ROW(epoll_pwait), ROW(select), ROW(read), ROW(readv),   ROW(recv),
    ROW(recvfrom), ROW(recvmsg), ROW(accept),     ROW(accept4),     ROW(write),  ROW(send), ROW(connect), {0}};
