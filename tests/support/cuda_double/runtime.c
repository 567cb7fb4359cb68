// The part of the CUDA 13 runtime that ORT's graph capture touches, with CUDA's rules for errors.
//
// It logs to $DOUBLE_LOG. These variables make things go wrong, on a lane's thread only, so that
// set-up on the main thread is unharmed:
//   DOUBLE_FAULT_AT_LAUNCH=N   a thread's Nth launch hits an illegal address
//   DOUBLE_FAULT_AT_COPY=N     so does its Nth copy
//   DOUBLE_FAULT_ONCE=FILE     only if FILE does not exist yet; the fault creates it
//   DOUBLE_IDLE_FROM_LAUNCH=N  from its Nth on, launches do nothing
//   DOUBLE_LARGEST_BLOCK=N     an allocation of more bytes finds the device full
//   DOUBLE_MEET=N              N threads wait for each other in their first replay
//   DOUBLE_RACE=1              a second thread allocates only once a first is capturing, which waits for that
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, FULL = 2, DEAD_HANDLE = 400, ILLEGAL_ADDRESS = 700, NOT_IN_CAPTURE = 900, CAPTURE_BROKEN = 901 };
enum { MAX_COPIES = 16, LAST_DEFAULT_STREAM = 2 };

typedef struct {
  int count;
  struct { void* to; const void* from; size_t size; } copies[MAX_COPIES];
} Graph;

typedef struct {
  Graph* recording;
  bool is_destroyed;
} Stream;

// Once set, every call returns it for the rest of the process.
static atomic_int dead_context;
static atomic_int captures, launches;
static atomic_bool is_capture_broken;
static __thread bool is_capturing;

static void note(const char* what, const void* stream, int number) {
  int log = open(getenv("DOUBLE_LOG") ?: "/dev/null", O_WRONLY | O_APPEND | O_CREAT, 0600);
  dprintf(log, "%s %p %d %d\n", what, stream, gettid(), number);
  close(log);
}

// 0 where it is not set, and on the main thread.
static long lane_setting(const char* name) { return getenv(name) && gettid() != getpid() ? atol(getenv(name)) : 0; }

static void fault_if_due(const char* setting, int count) {
  const char* once = getenv("DOUBLE_FAULT_ONCE");
  if (count != lane_setting(setting)) return;
  if (!once || open(once, O_WRONLY | O_CREAT | O_EXCL, 0600) >= 0) dead_context = ILLEGAL_ADDRESS;
}

static bool is_own(Stream* stream) { return (size_t)stream > LAST_DEFAULT_STREAM; }
static Graph* recording_of(Stream* stream) { return is_own(stream) ? stream->recording : NULL; }

static int state_of(Stream* stream) {
  if (!is_own(stream) || !stream->is_destroyed) return dead_context;
  note("violation", stream, DEAD_HANDLE);
  return DEAD_HANDLE;
}

// Capture mode is global: while one thread captures, another that allocates or waits for the device
// is refused, and spoils the capture too.
static int refuse_during_capture(void) {
  if (is_capturing || !captures) return dead_context;
  note("violation", NULL, NOT_IN_CAPTURE);
  is_capture_broken = true;
  return NOT_IN_CAPTURE;
}

static void lose_the_race(void) {
  static atomic_int threads;
  static __thread int place;
  if (!lane_setting("DOUBLE_RACE") || place) return;
  place = ++threads;
  while (place == 2 && !captures) sched_yield();
}

int cudaMalloc(void** memory, size_t size) {
  lose_the_race();
  size_t largest = lane_setting("DOUBLE_LARGEST_BLOCK");
  if (largest && size > largest) return FULL;
  return refuse_during_capture() ?: posix_memalign(memory, 512, size ?: 1);
}

int cudaMallocHost(void** memory, size_t size) { return cudaMalloc(memory, size); }
int cudaFree(void* memory) { return free(memory), OK; }
int cudaFreeHost(void* memory) { return cudaFree(memory); }
int cudaDeviceSynchronize(void) { return refuse_during_capture(); }
int cudaMemcpy(void* to, const void* from, size_t size) { return memmove(to, from, size), dead_context; }

int cudaMemcpyAsync(void* to, const void* from, size_t size, int direction, Stream* stream) {
  static __thread int own_copies;
  fault_if_due("DOUBLE_FAULT_AT_COPY", ++own_copies);
  int error = state_of(stream);
  Graph* graph = recording_of(stream);
  if (error || !graph) return error ?: cudaMemcpy(to, from, size);
  if (graph->count == MAX_COPIES) abort();
  graph->copies[graph->count++] = (typeof(*graph->copies)){to, from, size};
  return OK;
}

int cudaStreamCreateWithFlags(Stream** stream) { return *stream = calloc(1, sizeof **stream), dead_context; }
int cudaStreamSynchronize(Stream* stream) { return state_of(stream) ?: recording_of(stream) ? NOT_IN_CAPTURE : OK; }
int cudaStreamIsCapturing(Stream* stream, int* status) { return *status = recording_of(stream) != NULL, OK; }

int cudaStreamDestroy(Stream* stream) {
  stream->is_destroyed = true;
  note("destroy_stream", stream, 0);
  return OK;
}

int cudaStreamBeginCapture(Stream* stream) {
  int error = state_of(stream);
  if (error) return error;
  stream->recording = calloc(1, sizeof(Graph));
  is_capturing = true;
  note("capture", stream, ++captures + launches);
  while (lane_setting("DOUBLE_RACE") && !is_capture_broken) sched_yield();
  return OK;
}

int cudaStreamEndCapture(Stream* stream, Graph** graph) {
  *graph = stream->recording;
  stream->recording = NULL;
  is_capturing = false;
  captures--;
  return atomic_exchange(&is_capture_broken, false) ? CAPTURE_BROKEN : OK;
}

int cudaGraphInstantiate(Graph** executable, Graph* graph) {
  *executable = memcpy(malloc(sizeof *graph), graph, sizeof *graph);
  return dead_context;
}

int cudaGraphDestroy(Graph* graph) { return free(graph), OK; }

int cudaGraphExecDestroy(Graph* graph) {
  note("destroy_graph", NULL, 0);
  return free(graph), dead_context;
}

static void meet(void) {
  static atomic_int arrived;
  if (!lane_setting("DOUBLE_MEET")) return;
  arrived++;
  while (arrived < lane_setting("DOUBLE_MEET")) sched_yield();
}

// A lane's first launch ends its capture, and its second is its first replay.
int cudaGraphLaunch(Graph* graph, Stream* stream) {
  static __thread int own_launches;
  int error = state_of(stream);
  if (error) return error;
  note("launch", stream, ++launches);
  if (++own_launches == 2) meet();
  long idle_from = lane_setting("DOUBLE_IDLE_FROM_LAUNCH");
  if (!idle_from || own_launches < idle_from)
    for (int i = 0; i < graph->count; i++) memmove(graph->copies[i].to, graph->copies[i].from, graph->copies[i].size);
  launches--;
  // A launch is asynchronous, so it is the next call that fails.
  fault_if_due("DOUBLE_FAULT_AT_LAUNCH", own_launches);
  return OK;
}

int cudaGetDeviceProperties(char* properties) {
  // Offsets into CUDA 13's cudaDeviceProp.
  enum { SIZE = 1008, MEMORY = 288, WARP = 308, BLOCK = 320, GRID_END = 348, MAJOR = 360, PROCESSORS = 384 };
  strcpy(memset(properties, 0, SIZE), "double");
  for (int offset = BLOCK; offset < GRID_END; offset += sizeof(int)) *(int*)(properties + offset) = 1024;
  *(size_t*)(properties + MEMORY) = 1UL << 32;
  *(int*)(properties + WARP) = 32, *(int*)(properties + MAJOR) = 8, *(int*)(properties + PROCESSORS) = 4;
  return 0;
}

int cudaMemGetInfo(size_t* available, size_t* total) { return *available = *total = 1UL << 32, 0; }
int cudaGetDeviceCount(int* count) { return *count = 1, 0; }
int cudaGetDevice(int* device) { return *device = 0; }
int cudaDriverGetVersion(int* version) { return *version = 13000, 0; }
int cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }
const char* cudaGetErrorName(int error) { return "cudaErrorOfTheDouble"; }
void* __cudaRegisterFatBinary(void* binary) { return calloc(1, sizeof(void*)); }

const char* cudaGetErrorString(int error) {
  switch (error) {
    case FULL: return "out of memory";
    case ILLEGAL_ADDRESS: return "an illegal memory access was encountered";
    case NOT_IN_CAPTURE: return "operation not permitted when stream is capturing";
    case CAPTURE_BROKEN: return "operation failed due to a previous error during capture";
    default: return "invalid resource handle";
  }
}
