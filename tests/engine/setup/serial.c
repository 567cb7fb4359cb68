// Custom operators that go wrong on one thread. Each should copy one float.
#include <dirent.h>
#include <math.h>
#include <signal.h>
#include <stdint.h>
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

// By index into the table of ORT's C API.
enum { STATUS = 0, CREATE_DOMAIN = 26, DOMAIN_ADD = 27, ADD_DOMAIN = 28, DATA = 51, INPUT = 90, OUTPUT = 91 };
static void* (**api)();

typedef struct {
  uint32_t version;
  void *create_v1, *get_name, *provider, *input_type, *input_count, *output_type, *output_count, *compute_v1, *destroy;
  void *input_kind, *output_kind, *memory_type, *variadic[4], *create, *compute;
  const char* name;
  Body* body;
} Op;

typedef struct {
  Body* body;
  int runs;
} Kernel;

static void* create(Op* op, void* unused_api, void* info, Kernel** kernel) {
  *kernel = calloc(1, sizeof **kernel);
  (*kernel)->body = op->body;
  return NULL;
}

static void* compute(Kernel* kernel, void* context) {
  void *input, *output;
  float *x, *y;
  int64_t shape = 1;
  api[INPUT](context, 0L, &input);
  api[OUTPUT](context, 0L, &shape, 1L, &output);
  api[DATA](input, &x);
  api[DATA](output, &y);
  *y = *x;
  return kernel->body(x, y, kernel->runs++) ? api[STATUS](1L, "worn out") : NULL;
}

static const char* get_name(Op* op) { return op->name; }
static long zero(void) { return 0; }
static long one(void) { return 1; }

#define OP(body) {16, NULL, get_name, zero, one, one, one, one, NULL, free, zero, zero, zero, {}, create, compute, #body, body}
static Op ops[] = {OP(Crashes),  OP(Hangs),       OP(FailsSecond),  OP(WritesInput),
                   OP(NanLater), OP(StaticCache), OP(WrongWithPool), OP(Creeps),
                   OP(Wobbles)};

void* RegisterCustomOps(void* options, void* (**base)(uint32_t)) {
  static void* domain;
  api = base[0](16);
  if (!domain) {
    api[CREATE_DOMAIN]("planted", &domain);
    for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) api[DOMAIN_ADD](domain, &ops[i]);
  }
  return api[ADD_DOMAIN](options, domain);
}
