// Which memory counts as shared, and its protection.
//
// Shared is whatever was there before the step and can be reached from controlled code: the audit's
// heap, the main heap of malloc, the controlled modules' own data and mappings, and the caller's inputs.
// A block that the step allocates becomes shared when its address is stored in shared memory: it escapes.
#include "audit.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_SPANS = 1024, MAX_ESCAPES = 512, MAX_READ_WATCHES = 256 };
// Each open page splits a mapping, and the kernel allows about 65,000.
enum { MAX_OPEN = 4096 };
enum { FAR_DESCRIPTOR = 900 };
enum { READ_WRITE = PROT_READ | PROT_WRITE };

typedef struct {
  span span;
  memory_kind kind;
} watched_span;

// Mappings made since the audit began, and inputs. They are protected from the next step on.
static watched_span added[MAX_SPANS];
static int added_count;
static watched_span old[MAX_SPANS + 2];
static int old_count;
static uintptr_t main_heap_begin;
static span old_heap;
// Pages that are protected beside the old ones: those of escaped blocks, and those of a parallel section.
static span extra[MAX_ESCAPES + 2], escaped[MAX_ESCAPES];
static int extra_count, escaped_count;
// Words that earlier steps wrote, whose readers are the other side of a race.
static uintptr_t read_watches[MAX_READ_WATCHES];
static int read_watch_count;
static volatile uintptr_t open_pages[MAX_OPEN];
static int open_count, suspensions;

static bool holds(span s, uintptr_t address) { return address >= s.begin && address < s.end; }
static span pages_around(span s) { return (span){s.begin & -page_size, (s.end + page_size - 1) & -page_size}; }
static void set_rights(span s, int rights) { mprotect((void*)s.begin, s.end - s.begin, rights); }

static void add(uintptr_t begin, size_t size, memory_kind kind) {
  if (added_count < MAX_SPANS / 2)
    added[added_count++] = (watched_span){pages_around((span){begin, begin + size}), kind};
}

void watch_mapping(void* address, size_t size) { add((uintptr_t)address, size, HEAP); }
// On pages of its own.
EXPORT void audit_watch_input(uintptr_t address, int64_t size) { add(address, size, INPUT); }
EXPORT void audit_watch_main_heap(uintptr_t begin) { main_heap_begin = begin; }

static void forget_in(watched_span* spans, int count, span gone) {
  for (int i = 0; i < count; i++)
    if (spans[i].span.begin < gone.end && gone.begin < spans[i].span.end) {
      set_rights(spans[i].span, READ_WRITE);
      spans[i].span = (span){0, 0};
    }
}

void forget_mapping(void* address, size_t size) {
  span gone = {(uintptr_t)address, (uintptr_t)address + size};
  forget_in(added, added_count, gone);
  forget_in(old, old_count, gone);
}

static memory_kind old_kind_of(uintptr_t address) {
  for (int i = 0; i < old_count; i++)
    if (holds(old[i].span, address)) return old[i].kind;
  return UNWATCHED;
}

memory_kind kind_of(uintptr_t address) {
  for (int i = 0; i < escaped_count; i++)
    if (holds(escaped[i], address)) return HEAP;
  return old_kind_of(address);
}

bool is_protected(uintptr_t address) {
  for (int i = 0; i < extra_count; i++)
    if (holds(extra[i], address)) return true;
  return old_kind_of(address);
}

static int rights_of(uintptr_t page) {
  if (suspensions || !is_watching || !is_protected(page)) return READ_WRITE;
  for (int i = 0; i < read_watch_count; i++)
    if ((read_watches[i] & -page_size) == page) return PROT_NONE;
  return PROT_READ;
}

static void apply(int rights) {
  for (int i = 0; i < old_count; i++) set_rights(old[i].span, rights);
  for (int i = 0; i < extra_count; i++) set_rights(extra[i], rights);
  for (int i = 0; rights != READ_WRITE && i < read_watch_count; i++)
    if (is_protected(read_watches[i])) mprotect((void*)(read_watches[i] & -page_size), page_size, PROT_NONE);
  open_count = 0;
}

void protect_old_memory(bool with_sessions) {
  old_heap = heap_seal();
  old_count = extra_count = escaped_count = 0;
  if (with_sessions) old[old_count++] = (watched_span){old_heap, HEAP};
  if (main_heap_begin) old[old_count++] = (watched_span){{main_heap_begin, (uintptr_t)sbrk(0) & -page_size}, HEAP};
  for (int i = 0; i < module_data_count && old_count < MAX_SPANS / 2; i++)
    old[old_count++] = (watched_span){module_data[i], GLOBAL};
  for (int i = 0; with_sessions && i < added_count; i++) old[old_count++] = added[i];
  apply(PROT_READ);
}

void unprotect_all(void) { apply(READ_WRITE); }

void suspend_watch(void) {
  if (is_watching && !suspensions++) apply(READ_WRITE);
}

void resume_watch(void) {
  if (suspensions && !--suspensions && is_watching) apply(PROT_READ);
}

span fresh_memory(void) { return (span){old_heap.end, heap_seal().end}; }

void protect_also(span pages) {
  if (pages.begin >= pages.end || extra_count == MAX_ESCAPES + 2) return;
  extra[extra_count++] = pages;
  set_rights(pages, PROT_READ);
}

void unprotect_extra(span pages) {
  for (int i = 0; i < extra_count; i++)
    if (extra[i].begin == pages.begin && extra[i].end == pages.end) {
      set_rights(pages, READ_WRITE);
      extra[i] = extra[--extra_count];
    }
}

void note_escape(span block) {
  if (block.begin < old_heap.end || escaped_count == MAX_ESCAPES || kind_of(block.begin)) return;
  escaped[escaped_count++] = block;
  heap_seal();  // so that no later block shares its page
  protect_also(pages_around(block));
}

EXPORT void audit_watch_reads(uintptr_t address) {
  if (!is_read_watched(address) && read_watch_count < MAX_READ_WATCHES) read_watches[read_watch_count++] = address & -8;
}

bool is_read_watched(uintptr_t address) {
  for (int i = 0; i < read_watch_count; i++)
    if (read_watches[i] == (address & -8)) return true;
  return false;
}

void open_page(uintptr_t address, bool for_writing) {
  if (open_count >= MAX_OPEN) close_pages();
  open_pages[__atomic_fetch_add(&open_count, 1, __ATOMIC_RELAXED) % MAX_OPEN] = address & -page_size;
  mprotect((void*)(address & -page_size), page_size, for_writing ? READ_WRITE : PROT_READ);
}

// Far from the descriptors that the controlled code counts on. -1 where it cannot be had.
static int own_memory = -1;

// A child's copy would still show its parent's memory.
static void forget_own_memory(void) { own_memory = -1; }

void open_own_memory(void) {
  int low = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
  own_memory = fcntl(low, F_DUPFD_CLOEXEC, FAR_DESCRIPTOR);
  close(low);
  pthread_atfork(NULL, NULL, forget_own_memory);
}

bool read_unopened(uintptr_t address, uint64_t* value, int size) {
  *value = 0;
  return pread(own_memory, value, size, address) == size;
}

// A kernel may be set up to refuse it.
void write_unopened(uintptr_t address, uint64_t value, int size) {
  if (pwrite(own_memory, &value, size, address) == size) return;
  open_page(address, true);
  memcpy((void*)address, &value, size);
}

void close_last_page(void) {
  if (open_count <= 0) return;
  uintptr_t page = open_pages[(unsigned)__atomic_sub_fetch(&open_count, 1, __ATOMIC_RELAXED) % MAX_OPEN];
  mprotect((void*)page, page_size, rights_of(page));
}

void close_pages(void) {
  while (me() && open_count > 0) close_last_page();
}
