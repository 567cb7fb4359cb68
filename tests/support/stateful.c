// Custom operators whose answer depends on the runs before. Each adds something to its input.
#include <stdlib.h>

#include "custom_ops.h"

struct Kernel {
  float (*body)(Kernel*, float);
  float runs;
};

static float Steady(Kernel* k, float x) { return 1; }
static float CountsInKernel(Kernel* k, float x) { return k->runs++; }

static float CountsInLibrary(Kernel* k, float x) {
  static float runs;
  return runs++;
}

// Repeating a positive input shows nothing.
static float CountsNegatives(Kernel* k, float x) { return x < 0 ? k->runs++ : 0; }

static Kernel* new_kernel(void* body) {
  Kernel* k = calloc(1, sizeof *k);
  k->body = body;
  return k;
}

static int run_kernel(Kernel* k, float* x, float* y) { return *y = *x + k->body(k, *x), 0; }
static void free_kernel(Kernel* k) { free(k); }

OPERATORS(OP(Steady), OP(CountsInKernel), OP(CountsInLibrary), OP(CountsNegatives))
