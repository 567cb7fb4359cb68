// The library that the programs here take control of. Each function begins with a point.
#include <stdint.h>

typedef struct {
  long plain, added, swapped, compared, guarded;
  int lock;
} counters;

counters* subject_counters(void);
// Its result depends on many kinds of branch, call and constant.
uint64_t subject_compute(uint64_t seed);
void subject_add_plainly(void);
// Adds one to `added` and to `compared`, and sets `swapped`.
void subject_add_atomically(void);
void subject_add_under_spin_lock(void);
int subject_read_and_call(const volatile int* word, void (*callback)(void));
