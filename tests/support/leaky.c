// Custom operators whose faults take many calls to show: most keep memory.
// Each copies one float. Built with -DFIXED, the leaks are mended.
#include "custom_ops.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CACHE_ENTRIES = 3000, PAGE = 4096 };

struct Kernel {
  void (*body)(Kernel*);
  long calls;
  pid_t creator;
  void** kept;
  void* table;
  float* output;
  // What the output's buffer held before the call, and the answer before this one.
  float found, earlier;
};

static void drop(void* block) {
#ifdef FIXED
  free(block);
#endif
}

static void LeaksLittle(Kernel* k) { drop(malloc(64)); }

// Large enough for malloc to map it, and never touched, so that it is never resident.
static void LeaksUntouched(Kernel* k) {
  if (k->calls % 4 == 0) drop(malloc(40 << 20));
}

static void LeaksPages(Kernel* k) {
  char* page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *page = 1;
#ifdef FIXED
  munmap(page, PAGE);
#endif
}

// A list that doubles, and gains four words with each call.
static void GrowsList(Kernel* k) {
#ifndef FIXED
  if (!(k->calls & (k->calls - 1))) k->table = realloc(k->table, 2 * k->calls * 4 * sizeof(void*));
#endif
}

// Its table is not freed with the kernel.
static void LeaksWithSession(Kernel* k) {
  if (k->calls == 1) k->table = malloc(PAGE);
}

// Correct: a cache that fills, and then replaces its entries.
static void FillsCache(Kernel* k) {
  void** entry = &k->kept[k->calls % CACHE_ENTRIES];
  free(*entry);
  *entry = malloc(1024);
}

// Correct, but in a forked child it meets the end that the kernel gives a process when memory runs out.
static void KilledInChild(Kernel* k) {
  if (getpid() != k->creator) raise(SIGKILL);
}

static void WrongOnce(Kernel* k) {
  if (k->calls == 102) *k->output += 100;
}

// As a kernel that adds to a buffer that it never cleared: wrong once it gets its own earlier one back.
static void TrustsItsBuffer(Kernel* k) {
  if (k->calls > 1 && k->found == k->earlier) *k->output += 100;
}

static Kernel* new_kernel(void* body) {
  Kernel* k = calloc(1, sizeof *k);
  k->body = body;
  k->creator = getpid();
  k->kept = calloc(CACHE_ENTRIES, sizeof(void*));
  return k;
}

static int run_kernel(Kernel* k, float* x, float* y) {
  k->found = *y;
  *y = *x;
  k->output = y;
  k->calls++;
  k->body(k);
  k->earlier = *y;
  return 0;
}

static void free_kernel(Kernel* k) {
  for (int i = 0; i < CACHE_ENTRIES; i++) free(k->kept[i]);
  free(k->kept);
  if (k->body == LeaksWithSession) drop(k->table);
  else free(k->table);
  free(k);
}

OPERATORS(OP(LeaksLittle), OP(LeaksUntouched), OP(LeaksPages), OP(GrowsList), OP(LeaksWithSession), OP(FillsCache),
          OP(KilledInChild), OP(WrongOnce), OP(TrustsItsBuffer))
