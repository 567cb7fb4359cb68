#include "subject.h"

#include <stdbool.h>
#include <stdlib.h>

#include "../../../support/processor.h"

static counters shared;

counters* subject_counters(void) { return &shared; }

static void pass_point(void) {
  void* volatile nothing = NULL;
  free(nothing);
  __asm__ volatile("" ::: "memory");  // so that it is no tail call
}

static __attribute__((noinline)) uint64_t mix(uint64_t value) { return value * 0x9E3779B97F4A7C15ULL ^ value >> 31; }

// The empty statement keeps the compiler from doing without the branch.
#define BRANCH(condition)      \
  if (condition) {             \
    __asm__ volatile("");      \
    sum = sum * 31 + __LINE__; \
  }

uint64_t subject_compute(uint64_t seed) {
  uint64_t (*volatile indirect)(uint64_t) = mix;
  pass_point();
  uint64_t a = mix(seed), b = seed % 3 ? indirect(a) : a, sum = 0;
  int64_t total;
  BRANCH(a < b)
  BRANCH(a <= b)
  BRANCH((int32_t)a < (int32_t)b)
  BRANCH((int64_t)a > (int64_t)b)
  BRANCH(a == b)
  BRANCH(a & 1ULL << 40)
  BRANCH(!(b & 4))
  BRANCH(seed % 5)
  BRANCH(__builtin_add_overflow((int64_t)a, (int64_t)b, &total))
  BRANCH(a * 1.2345e-19 > 1.1)
  return sum + "some constant"[seed % 13] + strtol("7", NULL, 10);
}

void subject_add_plainly(void) {
  volatile long* counter = &shared.plain;
  pass_point();
  long seen = *counter;
  *counter = seen + 1;
}

void subject_add_atomically(void) {
  pass_point();
  volatile long before = __atomic_fetch_add(&shared.added, 1, __ATOMIC_ACQ_REL);
  before = __atomic_exchange_n(&shared.swapped, before + 1, __ATOMIC_ACQ_REL);
  long seen = shared.compared;
  while (!__atomic_compare_exchange_n(&shared.compared, &seen, seen + 1, true, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
    continue;
}

uint64_t subject_count_references(long by) {
  pass_point();
  uint64_t sum = __atomic_fetch_add(&shared.added, by, __ATOMIC_ACQ_REL);
  sum = sum * 31 + __atomic_fetch_add(&shared.references, (int)by, __ATOMIC_ACQ_REL);
  __atomic_add_fetch(&shared.references, 2, __ATOMIC_RELAXED);
  BRANCH(!__atomic_sub_fetch(&shared.references, 3, __ATOMIC_ACQ_REL))
  BRANCH(__atomic_add_fetch(&shared.added, -2, __ATOMIC_ACQ_REL) < 0)
  BRANCH(!__atomic_sub_fetch(&shared.added, 1, __ATOMIC_ACQ_REL))
  return (sum * 31 + shared.added) * 31 + shared.references;
}

void subject_add_under_spin_lock(void) {
  volatile long* counter = &shared.guarded;
  pass_point();
  while (__atomic_exchange_n(&shared.lock, 1, __ATOMIC_ACQUIRE)) PAUSE();
  long seen = *counter;
  *counter = seen + 1;
  __atomic_store_n(&shared.lock, 0, __ATOMIC_RELEASE);
}

int subject_read_and_call(const volatile int* word, void (*callback)(void)) {
  pass_point();
  int value = *word;
  callback();
  return value;
}
