// Reads in /proc whether the threads that are not scheduled, and the child processes, can still act by themselves.
//
// One cannot if the kernel has it in a wait with no limit, for something that only this trial can bring about.
// All that cannot be read counts as work, so a doubt costs time and never makes a deadlock.
#include "linux.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

bool read_text(char* text, size_t size, const char* path_format, ...) {
  char path[96];
  va_list arguments;
  va_start(arguments, path_format);
  vsnprintf(path, sizeof path, path_format, arguments);
  va_end(arguments);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  ssize_t length = read(file, text, size - 1);
  close(file);
  text[length > 0 ? length : 0] = 0;
  return length >= 0;
}

// `opendir` would allocate, and a parked thread may be inside the allocator of an audit.
bool any_entry(const char* folder, bool (*visit)(int number, void* context), void* context) {
  char entries[2048] __attribute__((aligned(8)));
  int file = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  bool is_found = false;
  for (long size; !is_found && (size = syscall(SYS_getdents64, file, entries, sizeof entries)) > 0;)
    for (char* at = entries; !is_found && at < entries + size; at += ((struct dirent64*)at)->d_reclen) {
      const char* name = ((struct dirent64*)at)->d_name;
      is_found = name[0] != '.' && visit(atoi(name), context);
    }
  close(file);
  return is_found;
}

typedef struct {
  int process;
  bool is_own;
  int activity;
  // Changes if any thread that was looked at has run.
  uint64_t digest;
} look;

static bool is_pipe(int process, unsigned long descriptor) {
  char path[64], target[16] = "";
  snprintf(path, sizeof path, "/proc/%d/fd/%lu", process, descriptor);
  return readlink(path, target, sizeof target - 1) > 0 && !strncmp(target, "pipe:", 5);
}

// Whether a descriptor may bring news from a third party, or from a timer.
static bool reaches_further(int descriptor, void* process) {
  char path[64], target[32] = "";
  snprintf(path, sizeof path, "/proc/%d/fd/%d", *(int*)process, descriptor);
  if (readlink(path, target, sizeof target - 1) <= 0) return false;
  return !strncmp(target, "socket:", 7) || (!strncmp(target, "anon_inode:", 11) && !strstr(target, "[event"));
}

static bool has_only_pipes(int process) {
  char folder[32];
  snprintf(folder, sizeof folder, "/proc/%d/fd", process);
  return !any_entry(folder, reaches_further, &process);
}

static bool waits_for_the_trial(int process, const char* call) {
  long number;
  unsigned long given[4];
  if (sscanf(call, "%ld %lx %lx %lx %lx", &number, given, given + 1, given + 2, given + 3) != 5) return false;
  switch (own_call_number(number)) {
    case SYS_futex:
      return !given[3];
    case SYS_wait4:
    case SYS_waitid:
      return true;
    case SYS_read:
    case SYS_write:
      return is_pipe(process, given[0]);
#ifdef SYS_poll
    case SYS_poll:
      return (int)given[2] < 0 && has_only_pipes(process);
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait:
      return (int)given[3] < 0 && has_only_pipes(process);
    case SYS_ppoll:
      return !given[2] && has_only_pipes(process);
    default:
      return false;
  }
}

static void look_at_process(look* seen, int process);

static void look_at_children(look* seen, int task) {
  char children[1024];
  if (!read_text(children, sizeof children, "/proc/%d/task/%d/children", seen->process, task)) return;
  for (char *at = children, *end;; at = end) {
    long child = strtol(at, &end, 10);
    if (end == at) return;
    look_at_process(seen, child);
  }
}

static bool look_at_task(int task, void* context) {
  look* seen = context;
  char text[2048];
  if (!seen->is_own) look_at_children(seen, task);
  if (seen->is_own && (task == monitor_id || is_director_id(task) || thread_with_id(task))) return false;
  seen->digest = seen->digest * 31 + task;
  if (!read_text(text, sizeof text, "/proc/%d/task/%d/status", seen->process, task)) return false;
  const char *state = strstr(text, "State:\t"), *switches = strstr(text, "ctxt_switches:");
  if (!state || state[7] == 'Z' || state[7] == 'X') return false;
  if (switches) seen->digest = seen->digest * 31 + atol(switches + strlen("ctxt_switches:"));
  bool is_awake = state[7] != 'S';
  if (!is_awake && read_text(text, sizeof text, "/proc/%d/task/%d/syscall", seen->process, task) &&
      waits_for_the_trial(seen->process, text))
    return false;
  seen->activity |= !seen->is_own ? CHILDREN_AT_WORK : is_awake ? THREADS_AWAKE : THREADS_WILL_WAKE;
  return !seen->is_own;
}

static void for_each_task(look* seen, bool (*visit)(int, void*)) {
  char folder[32];
  snprintf(folder, sizeof folder, "/proc/%d/task", seen->process);
  any_entry(folder, visit, seen);
}

static void look_at_process(look* seen, int process) {
  look inner = {process, false, seen->activity, seen->digest * 31 + process};
  if (!(seen->activity & CHILDREN_AT_WORK)) for_each_task(&inner, look_at_task);
  seen->activity = inner.activity;
  seen->digest = inner.digest;
}

static bool look_at_own_children(int task, void* seen) {
  look_at_children(seen, task);
  return false;
}

static look look_once(bool has_children) {
  look seen = {getpid(), true, 0, 0};
  for_each_task(&seen, look_at_task);
  uint64_t without_children = seen.digest;
  if (has_children) for_each_task(&seen, look_at_own_children);
  // Not every kernel lists them.
  if (has_children && seen.digest == without_children) seen.activity |= CHILDREN_AT_WORK;
  return seen;
}

// Twice, since one may wake another and come to rest while they are looked at.
int look_outside(void) {
  siginfo_t child;
  bool has_children = !waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL);
  look first = look_once(has_children);
  if (first.activity || !first.digest) return first.activity;
  look second = look_once(has_children);
  if (second.activity || second.digest == first.digest) return second.activity;
  return has_children ? CHILDREN_AT_WORK : THREADS_AWAKE;
}
