// Finds the memory that a Run reads and writes: that of the tensors in its arguments, or of those that are bound.
#include "program.h"

#include <link.h>
#include <stdlib.h>
#include <string.h>

// The places of Run's and RunAsync's arguments, and of RunWithBinding's.
enum { INPUTS = 3, INPUT_COUNT = 4, OUTPUT_COUNT = 6, OUTPUTS = 7, BINDING = 2 };
enum { CPU_DEVICE = 0 };
// By ONNX element type. Strings, and types of less than a byte, have none.
static const char element_bytes[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8, 8, 16, 2, 1, 1, 1, 1};

typedef struct bound {
  struct bound* next;
  word binding;
  buffer memory;
  char name[];
} bound;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bound* all_bound;
// Binding an input may then copy it to a device, after which the caller's memory is the caller's again.
static bool has_other_provider;

// Calls a function of ORT's that returns a status. Returns whether it succeeded.
static bool ask(int function, void* object, void* answer) {
  void* status = ((void* (*)(void*, void*))real_calls[function])(object, answer);
  if (status) ((void (*)(void*))real_calls[ORT_ReleaseStatus])(status);
  return !status;
}

static size_t bytes_in(void* tensor) {
  void* shape;
  size_t count = 0;
  unsigned type = 0;
  if (!ask(ORT_GetTensorTypeAndShape, tensor, &shape)) return 0;
  bool is_known = ask(ORT_GetTensorShapeElementCount, shape, &count) && ask(ORT_GetTensorElementType, shape, &type);
  ((void (*)(void*))real_calls[ORT_ReleaseTensorTypeAndShapeInfo])(shape);
  return is_known && type < sizeof element_bytes ? count * element_bytes[type] : 0;
}

// Empty for all but a tensor of numbers in the CPU's memory.
static buffer find_buffer(void* value, bool is_output) {
  int has_value = 0, is_tensor = 0, device = -1;
  void *memory_info, *data;
  if (!value || is_released(value) || !ask(ORT_HasValue, value, &has_value) || !has_value) return (buffer){0};
  if (!ask(ORT_IsTensor, value, &is_tensor) || !is_tensor) return (buffer){0};
  if (!ask(ORT_GetTensorMemoryInfo, value, &memory_info)) return (buffer){0};
  ((void (*)(void*, int*))real_calls[ORT_MemoryInfoGetDeviceType])(memory_info, &device);
  size_t size = device == CPU_DEVICE ? bytes_in(value) : 0;
  if (!size || !ask(ORT_GetTensorMutableData, value, &data) || !data) return (buffer){0};
  return (buffer){data, (char*)data + size, is_output, 0};
}

// The program did not make these calls, so they have no points.
static buffer buffer_of(void* value, bool is_output) {
  sched_thread* self = my_thread;
  my_thread = NULL;
  buffer found = find_buffer(value, is_output);
  my_thread = self;
  return found;
}

static buffer* bound_to(word binding, int* count) {
  pthread_mutex_lock(&lock);
  int most = 1;
  for (bound* each = all_bound; each; each = each->next) most += each->binding == binding;
  buffer* found = calloc(most, sizeof *found);
  for (bound* each = all_bound; found && each; each = each->next)
    if (each->binding == binding) found[(*count)++] = each->memory;
  pthread_mutex_unlock(&lock);
  return found;
}

buffer* buffers_of_run(int function, const word* arguments, int* count) {
  *count = 0;
  if (function == ORT_RunWithBinding) return bound_to(arguments[BINDING], count);
  buffer* found = calloc(arguments[INPUT_COUNT] + arguments[OUTPUT_COUNT] + 1, sizeof *found);
  for (int is_output = 0; found && is_output < 2; is_output++) {
    void** values = (void**)arguments[is_output ? OUTPUTS : INPUTS];
    for (word i = 0; values && i < arguments[is_output ? OUTPUT_COUNT : INPUT_COUNT]; i++) {
      found[*count] = buffer_of(values[i], is_output);
      *count += found[*count].begin != NULL;
    }
  }
  return found;
}

// Without a name, it forgets all on that side.
static void unbind(word binding, bool is_output, const char* name) {
  pthread_mutex_lock(&lock);
  for (bound** link = &all_bound; *link;) {
    bound* each = *link;
    if (each->binding == binding && each->memory.is_output == is_output && (!name || !strcmp(name, each->name))) {
      *link = each->next;
      free(each);
    } else {
      link = &each->next;
    }
  }
  pthread_mutex_unlock(&lock);
}

static bool is_provider_loaded(void) {
  for (struct link_map* map = _r_debug.r_map; map; map = map->l_next)
    if (strstr(map->l_name, "onnxruntime_providers_") && !strstr(map->l_name, "_shared")) return true;
  return false;
}

static void bind(word binding, bool is_output, const char* name, void* value) {
  if (!name) return;
  unbind(binding, is_output, name);
  if (!is_output && (has_other_provider || is_provider_loaded())) return;
  buffer memory = buffer_of(value, is_output);
  bound* added = memory.begin ? malloc(sizeof *added + strlen(name) + 1) : NULL;
  if (!added) return;
  added->binding = binding;
  added->memory = memory;
  strcpy(added->name, name);
  pthread_mutex_lock(&lock);
  added->next = all_bound;
  all_bound = added;
  pthread_mutex_unlock(&lock);
}

// A binding shares its values' memory, so they may be released once they are bound.
void note_binding_call(int function, const word* arguments) {
  word binding = arguments[0];
  const char* name = (char*)arguments[1];
  if (has_prefix(function, "SessionOptionsAppendExecutionProvider")) has_other_provider = true;
  if (function == ORT_BindInput || function == ORT_BindOutput)
    bind(binding, function == ORT_BindOutput, name, (void*)arguments[2]);
  if (function == ORT_BindOutputToDevice && name) unbind(binding, true, name);
  if (function == ORT_ClearBoundInputs || function == ORT_ReleaseIoBinding) unbind(binding, false, NULL);
  if (function == ORT_ClearBoundOutputs || function == ORT_ReleaseIoBinding) unbind(binding, true, NULL);
}

// Four lanes, so that the multiplications overlap.
uint64_t digest_of(const buffer* memory) {
  enum { LANES = 4 };
  uint64_t lanes[LANES] = {0}, words[LANES], digest = 0;
  const char* at = memory->begin;
  for (; memory->end - at >= (long)sizeof words; at += sizeof words) {
    memcpy(words, at, sizeof words);
    for (int i = 0; i < LANES; i++) lanes[i] = ((lanes[i] << 29 | lanes[i] >> 35) ^ words[i]) * 0x9E3779B97F4A7C15ULL;
  }
  for (int i = 0; i < LANES; i++) digest = digest * 1031 + lanes[i];
  for (; at < memory->end; at++) digest = digest * 1031 + *at;
  return digest;
}
