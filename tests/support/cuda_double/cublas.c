// With DOUBLE_HANDLES=N, the device has room for N live cuBLAS handles.
#include <stdatomic.h>
#include <stdlib.h>

enum { OK = 0, ALLOC_FAILED = 3 };
static atomic_int handles;

int cublasDestroy_v2(void* handle) { return handles--, OK; }

int cublasCreate_v2(void** handle) {
  const char* room = getenv("DOUBLE_HANDLES");
  *handle = &handles;
  if (handles++ >= (room ? atoi(room) : 1 << 30)) return handles--, ALLOC_FAILED;
  return OK;
}

const char* cublasGetStatusString(int status) { return "the resource allocation failed"; }
