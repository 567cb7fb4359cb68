// Waits for other processes, in every library: children, file locks and name servers.
#include "linux.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
  idtype_t kind;
  id_t id;
  int options;
} children;

// An error, such as having no child, ends the wait too.
static bool has_any_changed(void* subject) {
  children* wanted = subject;
  siginfo_t child = {.si_signo = 0};
  return waitid(wanted->kind, wanted->id, &child, wanted->options | WNOHANG | WNOWAIT) || child.si_pid;
}

static outside_party a_child(void* unused) { return A_CHILD; }

static void await_child(children wanted) {
  int saved_errno = errno;
  while (declares_waits() && !(wanted.options & WNOHANG)) {
    await_in_call((wait_reason){.is_ready = has_any_changed, .party = a_child, .subject = &wanted});
    if (has_any_changed(&wanted)) break;
  }
  errno = saved_errno;
}

static children as_for_waitpid(pid_t process, int options) {
  if (process == -1) return (children){P_ALL, 0, options | WEXITED};
  if (process > 0) return (children){P_PID, process, options | WEXITED};
  return (children){P_PGID, process ? -process : getpgrp(), options | WEXITED};
}

HOOK(pid_t, waitpid, pid_t process, int* status, int options) {
  await_child(as_for_waitpid(process, options));
  return real_waitpid(process, status, options);
}

HOOK(pid_t, wait4, pid_t process, int* status, int options, void* usage) {
  await_child(as_for_waitpid(process, options));
  return real_wait4(process, status, options, usage);
}

HOOK(pid_t, wait, int* status) {
  await_child(as_for_waitpid(-1, 0));
  return real_wait(status);
}

HOOK(int, waitid, idtype_t kind, id_t id, siginfo_t* child, int options) {
  await_child((children){kind, id, options});
  return real_waitid(kind, id, child, options);
}

typedef struct {
  int descriptor, operation;
} file_lock;

// The lock belongs to the open file, so any thread can take it for the waiter. Taking it again changes nothing.
static bool try_flock(void* subject) {
  file_lock* wanted = subject;
  return !flock(wanted->descriptor, wanted->operation | LOCK_NB) || errno != EWOULDBLOCK;
}

static outside_party holder_of_flock(void* subject) {
  return holds_flock_on_same_file(((file_lock*)subject)->descriptor) ? THIS_PROCESS : ANYONE;
}

HOOK(int, flock, int descriptor, int operation) {
  file_lock wanted = {descriptor, operation};
  if (declares_waits() && !(operation & LOCK_NB) && !try_flock(&wanted))
    await_in_call((wait_reason){.is_ready = try_flock, .party = holder_of_flock, .subject = &wanted});
  return real_flock(descriptor, operation);
}

// For calls that cannot be asked whether they would block. None takes more than four integers.
#define BLOCKS_OUTSIDE(name, condition)                                    \
  HOOK(int, name, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d) {    \
    if (!declares_waits() || !(condition)) return real_##name(a, b, c, d); \
    sched_begin_outside();                                                 \
    int status = real_##name(a, b, c, d);                                  \
    sched_end_outside();                                                   \
    return status;                                                         \
  }
BLOCKS_OUTSIDE(system, true)
BLOCKS_OUTSIDE(pclose, true)
BLOCKS_OUTSIDE(getaddrinfo, true)
BLOCKS_OUTSIDE(fcntl, (int)b == F_SETLKW || (int)b == F_OFD_SETLKW)
BLOCKS_OUTSIDE(fcntl64, (int)b == F_SETLKW || (int)b == F_OFD_SETLKW)

const hook_row process_hooks[] = {ROW(waitpid), ROW(wait4),       ROW(wait),  ROW(waitid),  ROW(flock), ROW(system),
                                  ROW(pclose),  ROW(getaddrinfo), ROW(fcntl), ROW(fcntl64), {0}};
