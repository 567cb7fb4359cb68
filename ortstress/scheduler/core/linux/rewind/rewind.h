// Forks that reuse one address space.
//
// Python writes a reference count wherever it reads, so a fork that runs a tiny trial takes some 2,000 page faults,
// which are most of its time. So one fork, the keeper, starts process after process in its own memory, and each returns
// from that fork as if it were the child. Threads, descriptors, signals and all else that a process has are new each
// time. In between, the keeper puts the memory back as it was, from a fork of its own that only sleeps.
#include "../linux.h"

// memory.c. `keepers_own` is the only memory that is left as it is.
typedef struct memory_record memory_record;
extern const size_t memory_record_bytes;
// False if there is too much memory, or the system does not tell of it.
bool record_memory(memory_record* record, span keepers_own);
// `original` has the memory as it was recorded. False if it cannot be put back, and is then of no further use.
bool restore_memory(memory_record* record, pid_t original);
