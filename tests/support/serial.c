// Custom operators that go wrong on one thread. Each should copy one float.
#include "custom_ops.h"

#include <dirent.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

// Each returns whether the run fails. `runs` counts the session's earlier runs.
typedef int Body(float* x, float* y, int runs);

static int Crashes(float* x, float* y, int runs) { return raise(SIGSEGV); }
static int Hangs(float* x, float* y, int runs) { for (;;) pause(); }
static int FailsSecond(float* x, float* y, int runs) { return runs == 1; }
static int WritesInput(float* x, float* y, int runs) { *x += 1; return 0; }
static int NanLater(float* x, float* y, int runs) { if (runs > 1) *y = NAN; return 0; }
static int Creeps(float* x, float* y, int runs) { *y *= 1 + 2e-5f * runs; return 0; }
static int Wobbles(float* x, float* y, int runs) { *y *= 1 + 2e-5f * (runs % 3); return 0; }

// Every session of a process answers with the first input that any of them saw.
static int StaticCache(float* x, float* y, int runs) {
  static float cached;
  if (!cached) cached = *x;
  *y = cached;
  return 0;
}

// Steadily wrong beside a large pool, whose threads it counts.
static int WrongWithPool(float* x, float* y, int runs) {
  int entries = 0;
  DIR* threads = opendir("/proc/self/task");
  while (readdir(threads)) entries++;
  closedir(threads);
  if (entries >= 16) *y += 100;
  return 0;
}

struct Kernel {
  Body* body;
  int runs;
};

static Kernel* new_kernel(void* body) {
  Kernel* k = calloc(1, sizeof *k);
  k->body = body;
  return k;
}

static int run_kernel(Kernel* k, float* x, float* y) {
  *y = *x;
  return k->body(x, y, k->runs++);
}

static void free_kernel(Kernel* k) { free(k); }

OPERATORS(OP(Crashes), OP(Hangs), OP(FailsSecond), OP(WritesInput), OP(NanLater), OP(StaticCache), OP(WrongWithPool),
          OP(Creeps), OP(Wobbles))
