// The audit: lists the instructions of a step that touch memory which another thread could reach.
// It runs in a process of its own, which ends with the trial.
//
// It does not see writes by system calls, by generated code or with the GIL held, nor blocks that libc allocates for
// itself or that come from an allocator's own functions, such as tc_malloc. qemu does not say where malloc's main heap
// is, so there it also misses the blocks that are older than the audit.
//
// Its variables need no lock: only the thread that has the turn changes them. A free thread that
// faults on a watched page just opens it, and the list of open pages is made to bear that.
#include "../linux.h"

// Their values are shared with scheduler/audit.py.
typedef enum { UNWATCHED, HEAP, GLOBAL, INPUT, SHARD } memory_kind;
typedef enum { EXCLUSIVE = 1, READER, GIL, SUSPECTED } lock_mode;

// heap.c: where controlled code allocates while `is_auditing`.
extern bool is_auditing;
void* heap_take(size_t size, size_t alignment);
// Returns false for a block of the ordinary heap.
bool heap_release(void* block, site_id site);
bool heap_owns(const void* block);
size_t heap_size_of(const void* block);
// The block that begins at this address, or an empty span.
span heap_block_at(uintptr_t address);
bool heap_is_own_page(uintptr_t address);
// All that has been handed out. Later blocks come from new pages.
span heap_seal(void);

// pages.c: which memory is protected.
memory_kind kind_of(uintptr_t address);
bool is_protected(uintptr_t address);
void protect_old_memory(bool with_sessions);
void unprotect_all(void);
void protect_also(span pages);
void unprotect_extra(span pages);
span fresh_memory(void);
void note_escape(span block);
bool is_read_watched(uintptr_t address);
void open_page(uintptr_t address, bool for_writing);
void open_own_memory(void);
// These two reach a word through the kernel, whatever its page allows. The first returns whether that is possible.
bool read_unopened(uintptr_t address, uint64_t* value, int size);
void write_unopened(uintptr_t address, uint64_t value, int size);
void close_last_page(void);
void close_pages(void);
void watch_mapping(void* address, size_t size);
void forget_mapping(void* address, size_t size);
void suspend_watch(void);
void resume_watch(void);

// watch.c: the faults.
void watch_release(void* block, site_id site);
// Where the thread must trap for the audit's sake, or 0, and what it does there.
uintptr_t watch_breakpoint(sched_thread* self);
void watch_arrival(sched_thread* self);
void mark_as_call(access_record* record);
void finish_access(ucontext_t* context);

// accesses.c: the records.
access_record* record_access(sched_thread* by, site_id site, uintptr_t address, memory_kind memory, bool is_read);
void begin_records(void);
void watch_lock(void* lock, lock_mode mode);
void watch_unlock(void* lock);
void forget_suspected_lock(void* word);
bool holds_exclusive_lock(void);

// shards.c: writes inside one Run's parallel sections.
extern bool watches_shards;
void begin_shards(void);
void offer_turn_to_started_threads(sched_thread* self);
// Returns whether the write is worth stepping over, so that its page stays watched.
// `access` is NULL for a write inside a call out of the controlled modules.
bool note_shard_write(sched_thread* self, site_id site, uintptr_t address, const memory_access* access);
uintptr_t claim_breakpoint(sched_thread* self);
void arrive_at_claim(sched_thread* self);
void watch_join(void);

// Until the end of the block, this thread works in the core or the C runtime: its writes are to a
// lock's own state, or the like, and not the program's.
extern THREAD_LOCAL int runtime_depth;
static inline void leave_runtime(int* unused) {
  if (!--runtime_depth && is_watching) close_pages();
}
#define IN_RUNTIME __attribute__((cleanup(leave_runtime))) int in_runtime = runtime_depth++
