// The part of the CUDA 13 runtime that ORT's graph capture touches. It logs to $DOUBLE_LOG.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MAX_COPIES = 16, NOT_ALLOWED_IN_CAPTURE = 900 };

typedef struct {
  int count;
  struct { void* to; const void* from; size_t size; } copies[MAX_COPIES];
} Graph;

typedef struct { Graph* recording; } Stream;

static Graph* recording_of(Stream* stream) { return (size_t)stream > 2 ? stream->recording : NULL; }

static void note(const char* what, void* stream, int number) {
  int log = open(getenv("DOUBLE_LOG") ?: "/dev/null", O_WRONLY | O_APPEND | O_CREAT, 0600);
  dprintf(log, "%s %p %d %d\n", what, stream, gettid(), number);
  close(log);
}

static int captures, launches;

// Capture mode is global: while one thread captures, no other may allocate or wait for the device.
static __thread int is_capturing;
static void forbid_during_capture(const char* what) {
  if (!is_capturing && __atomic_load_n(&captures, __ATOMIC_SEQ_CST)) note("violation", (void*)what, 0);
}

int cudaMalloc(void** memory, size_t size) { return forbid_during_capture("malloc"), posix_memalign(memory, 512, size ?: 1); }
int cudaMallocHost(void** memory, size_t size) { return cudaMalloc(memory, size); }
int cudaFree(void* memory) { return free(memory), 0; }
int cudaFreeHost(void* memory) { return cudaFree(memory); }
int cudaDeviceSynchronize(void) { return forbid_during_capture("synchronize"), 0; }
int cudaMemcpy(void* to, const void* from, size_t size) { return memmove(to, from, size), 0; }

int cudaMemcpyAsync(void* to, const void* from, size_t size, int direction, Stream* stream) {
  Graph* graph = recording_of(stream);
  if (!graph) return cudaMemcpy(to, from, size);
  if (graph->count == MAX_COPIES) abort();
  graph->copies[graph->count++] = (typeof(*graph->copies)){to, from, size};
  return 0;
}

int cudaStreamCreateWithFlags(Stream** stream) { return *stream = calloc(1, sizeof **stream), 0; }
int cudaStreamSynchronize(Stream* stream) { return recording_of(stream) ? NOT_ALLOWED_IN_CAPTURE : 0; }
int cudaStreamIsCapturing(Stream* stream, int* status) { return *status = recording_of(stream) != NULL, 0; }

int cudaStreamBeginCapture(Stream* stream) {
  stream->recording = calloc(1, sizeof(Graph));
  is_capturing = 1;
  note("capture", stream, __atomic_add_fetch(&captures, 1, __ATOMIC_SEQ_CST) + launches);
  return 0;
}

int cudaStreamEndCapture(Stream* stream, Graph** graph) {
  *graph = stream->recording, stream->recording = NULL, is_capturing = 0;
  __atomic_sub_fetch(&captures, 1, __ATOMIC_SEQ_CST);
  return 0;
}

int cudaGraphInstantiate(Graph** executable, Graph* graph) { return *executable = memcpy(malloc(sizeof *graph), graph, sizeof *graph), 0; }
int cudaGraphDestroy(Graph* graph) { return free(graph), 0; }
int cudaGraphExecDestroy(Graph* graph) { return free(graph), 0; }

// A lane's second launch is its first replay. With $DOUBLE_MEET, that many of those wait for each other.
static void meet(void) {
  static __thread int own_launches;
  static int arrived;
  if (++own_launches != 2 || !getenv("DOUBLE_MEET") || gettid() == getpid()) return;
  __atomic_add_fetch(&arrived, 1, __ATOMIC_SEQ_CST);
  while (__atomic_load_n(&arrived, __ATOMIC_SEQ_CST) < atoi(getenv("DOUBLE_MEET"))) sched_yield();
}

int cudaGraphLaunch(Graph* graph, Stream* stream) {
  note("launch", stream, __atomic_add_fetch(&launches, 1, __ATOMIC_SEQ_CST));
  meet();
  for (int i = 0; i < graph->count; i++) memmove(graph->copies[i].to, graph->copies[i].from, graph->copies[i].size);
  __atomic_sub_fetch(&launches, 1, __ATOMIC_SEQ_CST);
  return 0;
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
const char* cudaGetErrorName(int error) { return "doubleError"; }
const char* cudaGetErrorString(int error) { return "refused by the test double"; }
void* __cudaRegisterFatBinary(void* binary) { return calloc(1, sizeof(void*)); }
