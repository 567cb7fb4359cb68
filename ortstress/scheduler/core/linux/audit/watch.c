// The audit's faults. An access to a protected page is noted, the page is opened, the instruction is
// stepped over, and the page is closed again.
#include "audit.h"

#include <errno.h>
#include <link.h>
#include <sys/mman.h>
#include <unwind.h>

// One instruction is stepped over this often in a step: a page of single bytes. After that it is a loop
// over a buffer, and the page that it is working on stays open until the next point.
enum { MOST_STEPPED_WRITES = 4096 };
// A loop of reads tells nothing new much sooner. Reads of other words on a watched page tell nothing at all.
enum { MOST_STEPPED_READS = 64, MOST_IDLE_READS = 1000 };
// The widest store whose value is searched for pointers.
enum { POINTERS_IN_A_STORE = 2 };
// In bytes, on any processor.
enum { LONGEST_INSTRUCTION = 16 };
// At least this much of glibc's dynamic loader is its own code and data.
enum { LOADER_CODE_BYTES = 160 << 10 };

volatile bool is_watching;
THREAD_LOCAL int runtime_depth;
// Whether the step does its work with the GIL held. If not, what it writes then is only Python's objects.
static bool counts_gil;
static int64_t idle_reads;

// The instruction that this thread is stepping over. It may touch two pages.
static THREAD_LOCAL struct {
  int pages;
  // Of a write that was recorded.
  uintptr_t address;
  uint8_t byte_before;
  bool is_exchange;
} stepping;
// Where the thread's present call out of the controlled modules, or string instruction, ends.
static THREAD_LOCAL uintptr_t closes_at;
// The page that a loop was left working on.
static THREAD_LOCAL bool has_loop_page;
static THREAD_LOCAL uintptr_t retried_address;

static bool is_controlled_code(uintptr_t address) { return site_of(address); }

void mark_as_call(access_record* record) {
  if (!record) return;
  record->is_in_call = true;
  record->call = site_of(call_before(address_of(record->site), is_controlled_code));
}

static void close_at(sched_thread* self, uintptr_t address) {
  closes_at = address;
  set_breakpoints(self, 0);
}

// With the GIL held, a write to the main heap is to Python's own objects.
static bool is_pythons(uintptr_t address) {
  return holds_gil() && !(counts_gil && (heap_owns((void*)address) || kind_of(address) == GLOBAL));
}

static int holds_in_tls(struct dl_phdr_info* library, size_t size, void* address) {
  for (int i = 0; library->dlpi_tls_data && i < library->dlpi_phnum; i++)
    if (library->dlpi_phdr[i].p_type == PT_TLS)
      return (uintptr_t)address - (uintptr_t)library->dlpi_tls_data < library->dlpi_phdr[i].p_memsz;
  return false;
}

// A thread's own storage may lie in the main heap, if malloc had such a block at hand.
static bool is_thread_local(uintptr_t address) {
  return kind_of(address) == HEAP && !heap_owns((void*)address) && dl_iterate_phdr(holds_in_tls, (void*)address);
}

// The dynamic loader gives a thread its thread-local storage at first use, from the heap. That is nobody's write.
static _Unwind_Reason_Code find_caller(struct _Unwind_Context* context, void* caller) {
  uintptr_t at = _Unwind_GetIP(context);
  *(site_id*)caller = site_of(at);
  bool is_in_loader = at >= _r_debug.r_ldbase && at < _r_debug.r_ldbase + LOADER_CODE_BYTES;
  return is_in_loader || site_of(at) ? _URC_END_OF_STACK : _URC_NO_REASON;
}

// memcpy, a tree's rebalancing and the like belong to the controlled code that called them.
static void fault_in_call(sched_thread* self, uintptr_t address, bool is_write) {
  site_id caller = 0;
  if (!is_pythons(address) && !is_thread_local(address)) _Unwind_Backtrace(find_caller, &caller);
  if (!caller) return;
  bool is_loop = false;
  if (watches_shards) {
    is_loop = is_write && !note_shard_write(self, caller, address, NULL);
  } else if (kind_of(address) && (is_write || is_read_watched(address))) {
    access_record* record = record_access(self, caller, address, kind_of(address), !is_write);
    mark_as_call(record);
    is_loop = is_write && record && record->count >= MOST_STEPPED_WRITES;
    has_loop_page |= is_loop;
  }
  self->progress++;
  close_at(self, is_loop ? 0 : address_of(caller));
}

// Returns whether to step over it.
static bool note_access(sched_thread* self, const memory_access* access, uintptr_t address, bool is_write) {
  site_id site = site_of(access->at);
  if (watches_shards) return note_shard_write(self, site, address, access);
  if (!is_write && !is_read_watched(address)) return ++idle_reads < MOST_IDLE_READS;
  if (!kind_of(address)) return ++idle_reads < MOST_IDLE_READS;  // the neighbour of a block that escaped
  if (is_pythons(address) || is_thread_local(address)) return true;
  access_record* record = record_access(self, site, address, kind_of(address), !is_write);
  if (!record) return false;
  record->is_atomic = access->is_atomic;
  if (is_write) {
    stepping.address = address;
    stepping.is_exchange = access->is_exchange;
  }
  return record->count < (is_write ? MOST_STEPPED_WRITES : MOST_STEPPED_READS);
}

// Nearly all of a Run's shared writes change a reference count. Making those here saves a trap and two changes of
// protection. Only the thread that has the turn runs, so the addition is still atomic.
static bool add_in_place(sched_thread* self, ucontext_t* context, uintptr_t address) {
  int size = addition_size(context);
  uint64_t old;
  // At the start of a page, it may be the second half of a word that straddles two.
  if (!size || address % size || address % page_size == 0 || !read_unopened(address, &old, size)) return false;
  runtime_depth++;
  self->progress++;
  memory_access access = decode_access(context);
  note_access(self, &access, address, true);
  stepping.address = 0;
  uint64_t sum = carry_out_addition(context, old);
  write_unopened(address, sum, size);
  if (old & 1 && !(sum & 1)) watch_unlock((void*)address);
  runtime_depth--;
  close_pages();
  return true;
}

// Code that a library has generated lies in its heap or its mappings, which lose the right to execute when watched.
static int open_generated_code(uintptr_t address) {
  return mprotect((void*)(address & -page_size), page_size, PROT_READ | PROT_WRITE | PROT_EXEC);
}

static void on_fault(int number, siginfo_t* info, void* given) {
  ucontext_t* context = given;
  uintptr_t address = (uintptr_t)info->si_addr;
  bool must_step = interrupt_single_step(context);
  if (info->si_code != SEGV_ACCERR) return pass_signal_on(number, info, context);
  if (address - program_counter(context) < LONGEST_INSTRUCTION && !open_generated_code(address)) {
    if (must_step) step_from(context);
    return;
  }
  if (!is_protected(address)) {
    // After a loss of control another thread may have lifted the protection since the fault. A real fault comes again.
    if (retried_address == address) return pass_signal_on(number, info, context);
    retried_address = address;
    if (must_step) step_from(context);
    return;
  }
  retried_address = 0;
  int saved_errno = errno;
  bool is_write = is_write_fault(context);
  sched_thread* self = is_watching && !runtime_depth && !closes_at ? me() : NULL;
  site_id site = site_of(program_counter(context));
  bool is_plain = self && site && !(must_step || has_loop_page || stepping.pages || watches_shards);
  if (is_plain && add_in_place(self, context, address)) {
    errno = saved_errno;
    return;
  }
  if (self && site && has_loop_page && !stepping.pages) {
    has_loop_page = false;
    // Two pages stay open, since a loop's store may straddle them.
    close_pages();
    bool may_straddle = address % page_size < page_size / 2 && is_protected(address - page_size);
    open_page(may_straddle ? address - page_size : address, is_write);
  }
  open_page(address, is_write);
  // The unwinder and the records may touch watched pages too.
  runtime_depth++;
  if (self && !site) {
    fault_in_call(self, address, is_write);
  } else if (self && stepping.pages) {
    stepping.pages++;
  } else if (self) {
    self->progress++;
    memory_access access = decode_access(context);
    bool is_stepped = note_access(self, &access, address, is_write);
    uintptr_t end = access.ends_at;
    if (is_write) stepping.byte_before = *(uint8_t*)address;
    if (end) close_at(self, end);
    if (is_stepped && !end) stepping.pages = must_step = true;
    if (!is_stepped && !end) set_breakpoints(self, program_counter(context));
    if (!is_stepped || end) stepping.address = 0;
    has_loop_page |= !is_stepped && is_write && !watches_shards;
  }
  runtime_depth--;
  if (must_step) step_from(context);
  errno = saved_errno;
}

// Up to ORT 1.20 locks are inlined, and so are spin locks anywhere. They show as a word whose lowest
// bit an atomic exchange sets, and a later write clears. One that changes other bits with it is a count.
static void infer_lock(uintptr_t address) {
  uint8_t before = stepping.byte_before, after = *(uint8_t*)address;
  if (stepping.is_exchange && !(before & 1) && after == (before | 1)) watch_lock((void*)address, SUSPECTED);
  if (before & 1 && after == before - 1) watch_unlock((void*)address);
  if (before & 1 && after != before) forget_suspected_lock((void*)address);
}

static void follow_pointers(uintptr_t address) {
  for (int i = 0; i < POINTERS_IN_A_STORE && address % 8 == 0 && (!i || (address + 8 * i) % page_size); i++) {
    uintptr_t stored = ((uintptr_t*)address)[i];
    span block = is_protected(stored) ? (span){0, 0} : heap_block_at(stored);
    if (block.begin) note_escape(block);
  }
}

// After each trap.
void finish_access(ucontext_t* context) {
  if (!stepping.pages) return;
  uintptr_t written = stepping.address;
  runtime_depth++;
  if (written) infer_lock(written);
  // What is linked in under a lock is ORT's bookkeeping, and would only multiply its records.
  bool is_bookkeeping =
      site_of(program_counter(context)) >> MODULE_SHIFT == ORT_MODULE && (holds_exclusive_lock() || holds_gil());
  if (written && !is_bookkeeping) follow_pointers(written);
  runtime_depth--;
  if (!has_loop_page && !watches_shards) close_pages();
  for (; stepping.pages; stepping.pages--)
    if (has_loop_page || watches_shards) close_last_page();
  stepping.address = 0;
  if (watches_shards && me()) offer_turn_to_started_threads(my_thread);
}

uintptr_t watch_breakpoint(sched_thread* self) { return closes_at ? closes_at : claim_breakpoint(self); }

void watch_arrival(sched_thread* self) {
  if (!closes_at) arrive_at_claim(self);
  closes_at = 0;
  close_pages();
}

void watch_point(sched_thread* self, point_kind kind) {
  if (kind == IN_PYTHON || runtime_depth) return;
  closes_at = 0;
  has_loop_page = false;
  close_pages();
  if (watches_shards) offer_turn_to_started_threads(self);
}

// Freeing a block changes it for whoever else has its address.
void watch_release(void* block, site_id site) {
  memory_kind kind = kind_of((uintptr_t)block);
  if (!site || !kind || !me() || watches_shards || is_pythons((uintptr_t)block)) return;
  IN_RUNTIME;
  mark_as_call(record_access(my_thread, site, (uintptr_t)block, kind, false));
}

EXPORT void audit_begin_step(int64_t with_gil, int64_t with_sessions, int64_t shards) {
  static bool has_handler;
  // A fault may come inside the trap handler, or inside this one.
  if (!has_handler) take_signal(SIGSEGV, on_fault, SA_NODEFER | SA_ONSTACK);
  has_handler = true;
  counts_gil = with_gil;
  watches_shards = shards;
  idle_reads = closes_at = 0;
  begin_records();
  begin_shards();
  is_watching = true;
  protect_old_memory(with_sessions);
}

EXPORT void audit_end_step(void) {
  is_watching = false;
  unprotect_all();
  if (me()) lift_breakpoints(my_thread);
}
