// A plugin provider that computes Neg, with faults planted in it. It declares the little of ORT's C API that it uses.
//
// FIXED corrects the faults. With BACKEND it is only the kernel, which a plugin built with LOADS_BACKEND loads by name.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { MOST_VALUES = 4096 };

// What a device's command buffer would be: one for each compiled graph, and so shared by its runs.
typedef struct {
  pthread_mutex_t lock;
  volatile float staged[MOST_VALUES];
} Device;

#ifndef LOADS_BACKEND
void negate(Device* device, const float* x, float* y, size_t count) {
  pthread_mutex_lock(&device->lock);
  for (size_t i = 0; i < count; i++) device->staged[i] = -x[i];
#ifndef FIXED
  pthread_mutex_unlock(&device->lock);
  pthread_mutex_lock(&device->lock);
#endif
  for (size_t i = 0; i < count; i++) y[i] = device->staged[i];
  pthread_mutex_unlock(&device->lock);
}
#endif

#ifndef BACKEND
// By index into ORT's tables.
enum { STATUS = 0, DATA = 51, RANK = 61, DIMENSIONS = 62, SHAPE = 65, INPUT = 90, OUTPUT = 91, FREE_SHAPE = 99 };
enum { HAS_CONFIG = 237, CONFIG = 238, EP_API = 317, NODE_COUNT = 344, NODES = 345, OPERATOR = 350 };
enum { CREATE_DEVICE = 0, FUSE = 2, VERSION = 23 };
static void *(**api)(), *(**ep_api)();
static char name[64];

typedef struct {
  uint32_t version;
  void *get_name, *get_capability, *compile, *release_kernels, *optional[16];
  char profile[1024];
  int asks_device;
} Provider;

typedef struct {
  uint32_t version;
  void *create_state, *compute, *release_state;
  Provider* provider;
  void (*negate)(Device*, const float*, float*, size_t);
  Device device;
} Kernel;

// As QNN's provider would, but in two writes.
static void record_run(Provider* provider) {
  const char *head = "0,EXECUTE,5,US,", *tail = "BACKEND,ROOT,QNN (execute) time\n";
  int file = open(provider->profile, O_WRONLY | O_APPEND | O_CREAT, 0600);
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  if (write(file, head, strlen(head)) < 0) abort();
#ifndef FIXED
  pthread_mutex_unlock(&lock);
  pthread_mutex_lock(&lock);
#endif
  if (write(file, tail, strlen(tail)) < 0) abort();
  pthread_mutex_unlock(&lock);
  close(file);
}

static void ask_device(void) {
  int device = open("/dev/null", O_RDONLY);
  ioctl(device, _IO('p', 1), 0);
  close(device);
}

static void* compute(Kernel* kernel, void* state, void* context) {
  void *input, *output, *shape;
  int64_t dimensions[8];
  size_t rank, count = 1;
  float *x, *y;
  api[INPUT](context, 0L, &input);
  api[SHAPE](input, &shape);
  api[RANK](shape, &rank);
  api[DIMENSIONS](shape, dimensions, rank);
  api[FREE_SHAPE](shape);
  for (size_t axis = 0; axis < rank; axis++) count *= dimensions[axis];
  if (count > MOST_VALUES) return api[STATUS](1L, "too many values");
  api[OUTPUT](context, 0L, dimensions, rank, &output);
  api[DATA](input, &x);
  api[DATA](output, &y);
  kernel->negate(&kernel->device, x, y, count);
  if (kernel->provider->asks_device) ask_device();
  if (*kernel->provider->profile) record_run(kernel->provider);
  return NULL;
}

static void* nothing(void) { return NULL; }
static void* no_object(void* self, void* unused, void** made) { return *made = NULL; }
static void* no_transfer(void* self, void** made) { return *made = NULL; }
static void* no_allocator(void* self, void* memory, void* options, void** made) { return *made = NULL; }
static const char* get_name(void) { return name; }

static void* get_capability(Provider* provider, void* graph, void* support) {
  size_t count;
  api[NODE_COUNT](graph, &count);
  void* nodes[count + 1];
  api[NODES](graph, nodes, count);
  for (size_t i = 0; i < count; i++) {
    const char* operator;
    api[OPERATOR](nodes[i], &operator);
    if (!strcmp(operator, "Neg")) ep_api[FUSE](support, &nodes[i], 1L, NULL);
  }
  return NULL;
}

static void* compile(Provider* provider, void* graphs, void* nodes, size_t count, Kernel** kernels) {
#ifdef LOADS_BACKEND
  void* backend = dlopen("libbackend.so", RTLD_LAZY);
  if (!backend) return api[STATUS](1L, dlerror());
  void* negate = dlsym(backend, "negate");
#endif
  for (size_t i = 0; i < count; i++) {
    kernels[i] = malloc(sizeof(Kernel));
    *kernels[i] = (Kernel){VERSION, no_object, compute, nothing, provider, negate, {PTHREAD_MUTEX_INITIALIZER}};
  }
  return NULL;
}

static void release_kernels(Provider* provider, Kernel** kernels, size_t count) {
  for (size_t i = 0; i < count; i++) free(kernels[i]);
}

static void* create(void* factory, void* devices, void* metadata, size_t count, void* options, void* log, Provider** made) {
  const char* profile_key = "ep.qnnexecutionprovider.profiling_file_path";
  Provider* provider = *made = malloc(sizeof(Provider));
  *provider = (Provider){VERSION, get_name, get_capability, compile, release_kernels};
  int has_profile;
  api[HAS_CONFIG](options, profile_key, &has_profile);
  if (has_profile) api[CONFIG](options, profile_key, provider->profile, &(size_t){sizeof provider->profile});
  api[HAS_CONFIG](options, "planted.ask_device", &provider->asks_device);
  return NULL;
}

static void release(void* factory, Provider* provider) { free(provider); }

static void* get_devices(void* factory, void** hardware, size_t count, void** devices, size_t most, size_t* made) {
  *made = 1;
  return ep_api[CREATE_DEVICE](factory, hardware[0], NULL, NULL, devices);
}

static const char* get_version(void) { return "1.0.0"; }

void* CreateEpFactories(const char* given, void* (**base)(uint32_t), void* log, void** factories, size_t most, size_t* made) {
  static struct {
    uint32_t version;
    void *get_name, *get_vendor, *get_devices, *create, *release, *get_vendor_id, *get_version, *validate;
    void *create_allocator, *release_allocator, *create_transfer, *is_stream_aware, *optional[16];
  } factory = {VERSION,     get_name, get_name,     get_devices, create,      release, nothing,
               get_version, NULL,     no_allocator, nothing,     no_transfer, nothing};
  api = base[0](VERSION);
  ep_api = api[EP_API]();
  strncpy(name, given, sizeof name - 1);
  factories[0] = &factory;
  *made = 1;
  return NULL;
}

void* ReleaseEpFactory(void* factory) { return NULL; }
#endif
