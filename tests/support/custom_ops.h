// The little of ORT's C API that the tests' custom operators need. Each takes one float and gives one.
// A library defines the three functions declared here, and ends with OPERATORS(OP(First), OP(Second)).
#include <stddef.h>
#include <stdint.h>

typedef struct Kernel Kernel;
static Kernel* new_kernel(void* body);
// Returns whether the run fails.
static int run_kernel(Kernel* k, float* x, float* y);
static void free_kernel(Kernel* k);

// By index into the API's table.
enum { STATUS = 0, CREATE_DOMAIN = 26, DOMAIN_ADD = 27, ADD_DOMAIN = 28, DATA = 51, INPUT = 90, OUTPUT = 91 };
static void* (**api)();

typedef struct {
  uint32_t version;
  void *create_v1, *get_name, *provider, *input_type, *input_count, *output_type, *output_count, *compute_v1, *destroy;
  void *input_kind, *output_kind, *memory_type, *variadic[4], *create, *compute;
  const char* name;
  void* body;
} Op;

static void* create(Op* op, void* unused_api, void* info, Kernel** kernel) {
  *kernel = new_kernel(op->body);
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
  return run_kernel(kernel, x, y) ? api[STATUS](1L, "worn out") : NULL;
}

static const char* get_name(Op* op) { return op->name; }
static long zero(void) { return 0; }
static long one(void) { return 1; }

#define OP(body) \
  {16, NULL, get_name, zero, one, one, one, one, NULL, free_kernel, zero, zero, zero, {}, create, compute, #body, body}

#define OPERATORS(...)                                                                        \
  void* RegisterCustomOps(void* options, void* (**base)(uint32_t)) {                          \
    static Op ops[] = {__VA_ARGS__};                                                          \
    static void* domain;                                                                      \
    api = base[0](16);                                                                        \
    if (!domain) {                                                                            \
      api[CREATE_DOMAIN]("planted", &domain);                                                 \
      for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) api[DOMAIN_ADD](domain, &ops[i]); \
    }                                                                                         \
    return api[ADD_DOMAIN](options, domain);                                                  \
  }
