// Finds writes that two shards of one parallel section have in common.
//
// The caller offers its turn to the started threads wherever it may have handed them work. One of them
// then takes every shard, with all that is older than the section protected, the caller's stack included.
// A pool's loop counter lives on that stack, so each atomic addition to it claims a shard. A thread that
// was started within the step is one shard. The first writes of each instruction are compared across shards.
#include "audit.h"

#include <alloca.h>
#include <string.h>

// Shards run the same code, so a few of each section, and a few sections for each instruction, show it all.
enum { WATCHED_SHARDS = 3, WRITES_IN_A_SHARD = 32, WRITES_IN_A_STEP = 4 * WATCHED_SHARDS * WRITES_IN_A_SHARD };
enum { SITE_SLOTS = 4096, WRITE_SLOTS = 1 << 14 };

bool watches_shards;
// The thread whose step is watched, and where its stack stood when the step began.
static sched_thread* caller;
static uintptr_t stack_top;
static int threads_before_step;
static span stack, fresh;
// Numbers that are never reused, so that the tables need no clearing.
static int64_t section, shard, first_shard;
static bool is_open, is_of_claims;
static uintptr_t claim;

// Slots may collide, which loses a sample and nothing more.
static struct {
  int64_t shard, in_shard, in_step;
} counts[SITE_SLOTS];
static struct {
  uintptr_t address;
  int64_t section, shard;
  sched_thread* writer;
  site_id site;
  bool is_in_call;
} writes[WRITE_SLOTS];

static uint64_t hash(uint64_t value) { return value * 0x9E3779B97F4A7C15ULL >> 40; }

void begin_shards(void) {
  caller = me();
  stack_top = (uintptr_t)__builtin_frame_address(0) & -page_size;
  threads_before_step = thread_count;
  is_open = false;
  memset(counts, 0, sizeof counts);
}

static void open_section(bool of_claims) {
  section++;
  first_shard = shard;
  is_open = true;
  is_of_claims = of_claims;
}

static void protect_fresh(void) {
  fresh = fresh_memory();
  protect_also(fresh);
}

static void unprotect_section(void) {
  unprotect_extra(fresh);
  unprotect_extra(stack);
}

void watch_join(void) { is_open = false; }

static bool is_watched_shard(void) { return is_open && shard - first_shard <= WATCHED_SHARDS; }

// In a frame of its own, below a page of padding, so that parking writes to no protected page.
static __attribute__((noinline)) void park_below(sched_thread* self, volatile char* padding) {
  stack = (span){((uintptr_t)padding + page_size - 1) & -page_size, stack_top};
  protect_also(stack);
  park(self);
  unprotect_section();
  if (is_of_claims) is_open = false;
}

void offer_turn_to_started_threads(sched_thread* self) {
  if (self != caller || holds_gil() || holds_exclusive_lock()) return;
  bool is_any_able = false, is_any_new = false;
  for (sched_thread* a = threads + program_threads; a < threads + thread_count; a++) {
    if (a->state != ABSENT && (a->state != PARKED || !can_go(a))) continue;
    a->priority = a->slot - MAX_THREADS;
    is_any_able = true;
    is_any_new |= a->slot >= threads_before_step && !a->record.began_ns;
  }
  if (!is_any_able) return;
  if (is_any_new) {
    if (!is_open) open_section(false);
    shard++;
    if (is_watched_shard()) protect_fresh();
  }
  park_below(self, alloca(page_size));
}

static void begin_claimed_shard(void) {
  if (!is_open) {
    open_section(true);
    protect_fresh();
  }
  shard++;
  if (!is_watched_shard()) unprotect_section();
}

// Once a page has been left open the counter may be on it, so a breakpoint tells of the next claim.
uintptr_t claim_breakpoint(sched_thread* self) {
  return watches_shards && self != caller && is_of_claims && is_watched_shard() ? claim : 0;
}

void arrive_at_claim(sched_thread* self) { begin_claimed_shard(); }

bool note_shard_write(sched_thread* self, site_id site, uintptr_t address, const memory_access* access) {
  bool is_in_call = !access, is_atomic = access && access->is_atomic;
  if (self == caller) return ++counts[hash(site) % SITE_SLOTS].in_step < WRITES_IN_A_STEP || is_atomic;
  if (is_atomic && !is_open && address >= stack.begin && address < stack.end && access->is_addition) {
    claim = access->at;
    begin_claimed_shard();
  }
  if (is_atomic || !is_watched_shard() || holds_exclusive_lock()) return true;
  if (heap_is_own_page(address)) return false;  // the thread's own scratch
  typeof(*writes)* earlier = &writes[hash(address) % WRITE_SLOTS];
  if (earlier->address == address && earlier->section == section && earlier->shard != shard) {
    // The earlier writer is the one to stop, since the other has yet to come. In an ordinary trial the
    // caller runs a pool's shards itself.
    sched_thread* first = is_of_claims ? caller : earlier->writer;
    access_record* record = record_access(first, earlier->site, address, SHARD, false);
    if (record && earlier->is_in_call) mark_as_call(record);
  }
  *earlier = (typeof(*writes)){address, section, shard, self, site, is_in_call};
  typeof(*counts)* count = &counts[hash(site) % SITE_SLOTS];
  if (count->shard != shard) count->in_shard = 0;
  count->shard = shard;
  return ++count->in_shard < WRITES_IN_A_SHARD && ++count->in_step < WRITES_IN_A_STEP;
}
