// The library that the programs here take control of. Each function begins with a point.
#include <stdint.h>

typedef struct {
  long plain, added, swapped, compared, guarded;
  int lock, references;
} counters;

counters* subject_counters(void);
// Its result depends on many kinds of branch, call and constant.
uint64_t subject_compute(uint64_t seed);
void subject_add_plainly(void);
// Adds one to `added` and to `compared`, and sets `swapped`.
void subject_add_atomically(void);
// Changes `added` and `references` atomically in several ways. The result depends on what each left in its flags.
uint64_t subject_count_references(long by);
void subject_add_under_spin_lock(void);
int subject_read_and_call(const volatile int* word, void (*callback)(void));
