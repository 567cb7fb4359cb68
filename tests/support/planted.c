// A custom operator library with planted faults. Built with -DFIXED, it is the corrected twin.
// Every operator copies one float. One that sees its own state broken adds 100 to it.
#define _GNU_SOURCE
#include "custom_ops.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

struct Kernel {
  volatile int tickets, active, count, exact, flag, spin, value;
  int* volatile cached;
  float *output, *earlier_output;
  pthread_mutex_t guard, first, second;
  sem_t semaphore;
  int pipe[2];
  int (*body)(Kernel*);
};

#define NEXT(counter) __atomic_fetch_add(&(counter), 1, __ATOMIC_SEQ_CST)
#ifdef FIXED
#define ENTER(k) pthread_mutex_lock(&k->guard)
#define LEAVE(k) pthread_mutex_unlock(&k->guard)
#else
#define ENTER(k)
#define LEAVE(k)
#endif

static int CheckThenUse(Kernel* k) {
  ENTER(k);
  if (k->cached) k->value += *k->cached;
  k->cached = NULL;
  LEAVE(k);
  return 0;
}

static int LostUpdate(Kernel* k) {
  ENTER(k);
  NEXT(k->active);
  k->count = k->count + 1;
  NEXT(k->exact);
  int wrong = __atomic_sub_fetch(&k->active, 1, __ATOMIC_SEQ_CST) == 0 && k->count < k->exact;
  LEAVE(k);
  return wrong;
}

// The first caller must stop after its ticket, and a later one while the flag is up.
static int TwoPreemptions(Kernel* k) {
  int wrong = 0;
  ENTER(k);
  if (NEXT(k->tickets) == 0) {
    k->value++;
    wrong = k->flag;
  } else {
    k->flag = 1;
    k->value++;
    k->flag = 0;
  }
  LEAVE(k);
  return wrong;
}

static void lock_both(pthread_mutex_t* outer, pthread_mutex_t* inner) {
  pthread_mutex_lock(outer);
  pthread_mutex_lock(inner);
  pthread_mutex_unlock(inner);
  pthread_mutex_unlock(outer);
}

// In the twin both orders happen under one more lock, which is safe.
static int LockInversion(Kernel* k) {
  ENTER(k);
  NEXT(k->tickets) % 2 ? lock_both(&k->first, &k->second) : lock_both(&k->second, &k->first);
  LEAVE(k);
  return 0;
}

static int KeepsLock(Kernel* k) {
  if (NEXT(k->tickets) == 0) {
    pthread_mutex_lock(&k->first);
#ifdef FIXED
    pthread_mutex_unlock(&k->first);
#endif
  }
  return 0;
}

// The rest are correct, and are there to tempt a false alarm.

static int ReusedAddresses(Kernel* k) {
  pthread_mutex_t pair[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
  int turn = NEXT(k->tickets) % 2;
  lock_both(&pair[turn], &pair[!turn]);
  return 0;
}

static int SpinLock(Kernel* k) {
  while (__atomic_exchange_n(&k->spin, 1, __ATOMIC_ACQUIRE)) continue;
  free(malloc(1));  // a point, with the lock held
  __atomic_store_n(&k->spin, 0, __ATOMIC_RELEASE);
  return 0;
}

static int Semaphore(Kernel* k) {
  while (sem_wait(&k->semaphore)) continue;
  free(malloc(1));
  sem_post(&k->semaphore);
  return 0;
}

// A lock that the scheduler has no model of: whoever has read the one byte holds it.
static int PipeLock(Kernel* k) {
  char token;
  if (NEXT(k->tickets) == 0) {
    if (pipe(k->pipe)) return 1;
  } else if (read(k->pipe[0], &token, 1) != 1) {
    return 1;
  }
  free(malloc(1));
  return write(k->pipe[1], "x", 1) != 1;
}

// These are correct too, and answer wrongly if they can tell that they are being controlled.

static int KeepsErrno(Kernel* k) {
  void* block = malloc(1);
  errno = 0;
  free(block);
  return errno != 0;
}

static int KeepsRounding(Kernel* k) {
  enum { ROUND_UP = 0x4000 };
  unsigned usual = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(usual | ROUND_UP);
  volatile float third = 1;
  free(malloc(1));
  third /= 3;
  int is_changed = !(__builtin_ia32_stmxcsr() & ROUND_UP) || third * 3 < 1;
  __builtin_ia32_ldmxcsr(usual);
  return is_changed;
}

static int BlocksSignals(Kernel* k) {
  sigset_t all, usual, seen;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &usual);
  free(malloc(1));
  pthread_sigmask(SIG_SETMASK, &usual, &seen);
  return !sigismember(&seen, SIGTRAP) || sigismember(&usual, SIGTRAP);
}

static __thread volatile int traps;
static void count_trap(int number) { traps++; }

static int HandlesOwnTrap(Kernel* k) {
  signal(SIGTRAP, count_trap);
  traps = 0;
  free(malloc(1));
  __asm__ volatile("int3");
  return traps != 1;
}

static int count_to_ten(void) {
  volatile int count = 0;
  while (count < 10) count += getpid() != 0;
  return count;
}

static void* keep_counting(void* is_over) {
  while (!*(volatile int*)is_over)
    if (count_to_ten() != 10) return is_over;
  return NULL;
}

// A thread of its own runs through the instructions at which the scheduler sets and lifts breakpoints.
static int SharesItsCode(Kernel* k) {
  int is_over = 0;
  pthread_t helper;
  void* miscounted;
  pthread_create(&helper, NULL, keep_counting, &is_over);
  free(malloc(1));
  int count = count_to_ten();
  __atomic_store_n(&is_over, 1, __ATOMIC_SEQ_CST);
  pthread_join(helper, &miscounted);
  return count != 10 || miscounted;
}

// These misbehave only in a trial's threads, and late, so that the serial references are unharmed.

enum { LATE = 5 };
static int next_ticket(Kernel* k) { return gettid() == getpid() ? 0 : NEXT(k->tickets); }

static int Hang(Kernel* k) {
  while (next_ticket(k) >= LATE) pause();
  return 0;
}

static int HangElsewhere(Kernel* k) {
  while (next_ticket(k) >= LATE) pause();
  return 0;
}

static int Crashes(Kernel* k) { return next_ticket(k) == LATE ? *(volatile int*)8 : 0; }
static int CrashesElsewhere(Kernel* k) { return next_ticket(k) == LATE ? *(volatile int*)16 : 0; }

static void* load_library(void* path) { return dlopen(path, RTLD_NOW); }

// Another thread holds the dynamic loader's lock for good: it reads a library from a pipe that stays silent.
static int CrashesBesideLoader(Kernel* k) {
  char path[32];
  pthread_t loader;
  if (next_ticket(k) != LATE || pipe(k->pipe) || write(k->pipe[1], "x", 1) != 1) return 0;
  snprintf(path, sizeof path, "/proc/self/fd/%d", k->pipe[0]);
  pthread_create(&loader, NULL, load_library, path);
  for (int unread = 1; unread;) ioctl(k->pipe[0], FIONREAD, &unread);
  return *(volatile int*)24;
}

static int Breakpoint(Kernel* k) {
  if (next_ticket(k) == LATE) __asm__ volatile("int3");
  return 0;
}

static int recurse(volatile int depth) { return depth < 0 ? 0 : recurse(depth + 1) + depth; }
static int Overflows(Kernel* k) { return next_ticket(k) == LATE ? recurse(0) : 0; }

static int Slow(Kernel* k) {
  if (next_ticket(k) == LATE)
    for (clock_t until = clock() + 3 * CLOCKS_PER_SEC; clock() < until;) continue;
  return 0;
}

static int Stall(Kernel* k) {
  if (next_ticket(k) == 50) usleep(500000);
  return 0;
}

static int Leak(Kernel* k) {
  char* volatile block = malloc(8192);
  for (int i = 0; i < 8192; i += 512) block[i] = 1;
#ifdef FIXED
  free(block);
#endif
  return 0;
}

static int Overwrites(Kernel* k) {
  if (next_ticket(k) == LATE) *k->earlier_output += 100;
  return 0;
}

// Wrong on a session's third run, in every other trial. The count is the length of a file.
static int Unsteady(Kernel* k) {
  if (next_ticket(k) != 2) return 0;
  int file = open(getenv("PLANTED_COUNTER"), O_WRONLY | O_APPEND | O_CREAT, 0600);
  int wrong = write(file, "x", 1) == 1 && lseek(file, 0, SEEK_CUR) % 2;
  close(file);
  return wrong;
}

// Says that a run is under way, then waits for the test: both through the FIFOs that it names.
static int Gate(Kernel* k) {
  char byte;
  if (next_ticket(k) != LATE || access(getenv("PLANTED_ENTERED"), F_OK)) return 0;
  int entered = open(getenv("PLANTED_ENTERED"), O_WRONLY);
  dprintf(entered, "%d", getpid());
  close(entered);
  int release = open(getenv("PLANTED_RELEASE"), O_RDONLY);
  while (read(release, &byte, 1) > 0) continue;
  close(release);
  return 0;
}

static Kernel* new_kernel(void* body) {
  Kernel* k = calloc(1, sizeof *k);
  k->cached = (int*)&k->count, k->body = body;
  sem_init(&k->semaphore, 0, 1);
  return k;
}

static int run_kernel(Kernel* k, float* x, float* y) {
  k->earlier_output = k->output, k->output = y;
  *y = *x + 100 * k->body(k);
  return 0;
}

static void free_kernel(Kernel* k) { free(k); }

OPERATORS(OP(CheckThenUse), OP(LostUpdate), OP(TwoPreemptions), OP(LockInversion), OP(KeepsLock), OP(ReusedAddresses),
          OP(SpinLock), OP(Semaphore), OP(PipeLock), OP(KeepsErrno), OP(KeepsRounding), OP(BlocksSignals),
          OP(HandlesOwnTrap), OP(SharesItsCode), OP(Hang), OP(HangElsewhere), OP(Crashes), OP(CrashesElsewhere),
          OP(CrashesBesideLoader), OP(Breakpoint), OP(Overflows), OP(Slow), OP(Stall), OP(Leak), OP(Overwrites),
          OP(Unsteady), OP(Gate))
