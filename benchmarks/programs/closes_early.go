// A goroutine closes the session 30 ms after two others began to use it. With `fixed`, it takes their lock first.
// Each request also recovers from a nil pointer, which needs Go's own signal handler. ORT is at ORT_DYLIB_PATH.
package main

/*
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

static void* (**api)();
static void *session, *memory;

static void load(void) {
  void *environment, *options;
  void* (**(*base)(void))(uint32_t) = dlsym(dlopen(getenv("ORT_DYLIB_PATH"), RTLD_NOW), "OrtGetApiBase");
  api = base()[0](16);
  api[3](3, "", &environment);
  api[10](&options);
  api[24](options, 1);
  api[7](environment, "model.onnx", options, &session);
  api[69](1, 0, &memory);
}

static float doubled(float x) {
  float in[16] = {x}, out[16];
  int64_t shape[] = {1, 16};
  const char *input_name = "x", *output_name = "y";
  void *input, *output;
  api[49](memory, in, sizeof in, shape, 2L, 1, &input);
  api[49](memory, out, sizeof out, shape, 2L, 1, &output);
  api[9](session, NULL, &input_name, &input, 1L, &output_name, 1L, &output);
  api[96](input);
  api[96](output);
  return out[0];
}

static void unload(void) { api[95](session); }
*/
import "C"

import (
	"os"
	"sync"
	"time"
)

func recovers(pointer *int) (has bool) {
	defer func() { has = recover() != nil }()
	return *pointer == 0
}

func main() {
	C.load()
	var inUse sync.RWMutex
	var clients sync.WaitGroup
	isClosed := false
	for client := 1; client <= 2; client++ {
		clients.Add(1)
		go func(x C.float) {
			defer clients.Done()
			inUse.RLock()
			defer inUse.RUnlock()
			if !isClosed && (C.doubled(x) != 2*x || !recovers(nil)) {
				os.Exit(1)
			}
		}(C.float(client))
	}
	time.Sleep(30 * time.Millisecond)
	if os.Args[1] == "fixed" {
		inUse.Lock()
	}
	isClosed = true
	C.unload()
	if os.Args[1] == "fixed" {
		inUse.Unlock()
	}
	clients.Wait()
}
