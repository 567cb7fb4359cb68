// The audit lists each write once, tells atomic ones from plain, and sees a lock that was compiled inline.
#include "attached.h"

static void (*audited)(void);

static void step(int thread) {
  if (thread) return audited();
  audit_begin_step(0, 1, 0);
  audited();
  audit_end_step();
}

static void audit(void (*function)(void)) {
  audited = function;
  *shared = (counters){0};
  run_trial(pair_with(NULL), step);
}

static access_record* only(const void* word, int is_read) {
  access_record* found = NULL;
  for (access_record* each = audit_accesses; each < audit_accesses + audit_access_count; each++) {
    if (each->address != (int64_t)word || each->is_read != is_read) continue;
    CHECK(!found && each->count == 1 && each->stack[0]);
    found = each;
  }
  CHECK(found);
  return found;
}

static void add_plainly(int thread) { subject_add_plainly(); }
static void add_atomically(int thread) { subject_add_atomically(); }

static long addend;
static uint64_t digest;
static void count_references(void) { digest = digest * 31 + subject_count_references(addend); }

// The audit makes atomic additions in the thread's place, with the same values and flags.
static void check_additions(void) {
  const long addends[] = {0, 1, 3, -1, 0x7FFFFFFF, 1L << 40, INT64_MIN};
  for (int i = 0; i < sizeof addends / sizeof *addends; i++) {
    addend = addends[i];
    *shared = (counters){0};
    digest = 0;
    count_references();
    count_references();
    uint64_t unwatched = digest;
    digest = 0;
    audit(count_references);
    CHECK(digest == unwatched && audit_access_count >= 6);
  }
}

// Thread 1 runs while thread 0 stands just before the access, or just after it.
static void race(void (*function)(int), site_id site, int is_after) {
  preemption stop = {.site = first_point_of(function), .address = site, .instructions = is_after, .passes = 1};
  *shared = (counters){0};
  run_trial(pair_with(&stop), function);
  CHECK(stop.parked_at);
}

int main(int count, char** arguments) {
  attach(arguments[1]);
  CHECK(!audit_take_over_heap());

  check_additions();
  audit(subject_add_plainly);
  CHECK(audit_access_count == 1 && !only(&shared->plain, 0)->is_atomic && shared->plain == 2);
  race(add_plainly, audit_accesses[0].site, 0);
  CHECK(shared->plain == 1);
  race(add_plainly, audit_accesses[0].site, 1);
  CHECK(shared->plain == 2);

  // Also where reads fault.
  for (int watches_reads = 0; watches_reads < 2; watches_reads++) {
    if (watches_reads) audit_watch_reads((uintptr_t)&shared->plain);
    audit(subject_add_atomically);
    CHECK(audit_access_count == 3 && shared->added == 2 && shared->compared == 2);
    CHECK(only(&shared->added, 0)->is_atomic && only(&shared->swapped, 0)->is_atomic);
    CHECK(only(&shared->compared, 0)->is_atomic);
  }
  // One step takes the thread past the addition, so it is the one that saw 0, and swaps last.
  site_id addition = only(&shared->added, 0)->site;
  race(add_atomically, addition, 1);
  CHECK(shared->swapped == 1);
  race(add_atomically, addition, 0);
  CHECK(shared->swapped == 2);

  audit(subject_add_plainly);
  CHECK(only(&shared->plain, 1)->site < only(&shared->plain, 0)->site);

  audit(subject_add_under_spin_lock);
  CHECK(only(&shared->guarded, 0)->locks[0].address == (int64_t)&shared->lock);
}
