// The audit's heap. It never reuses an address of an earlier step, so "older than this step" is one range of pages.
// Pages whose blocks are all freed go back to the kernel, except a few large blocks that the same step may use again.
#include "audit.h"

#include <malloc.h>
#include <string.h>
#include <sys/mman.h>

// Address space only. A session's creation passes a few times its model's size through it.
enum { MOST_HEAP_BITS = 38 };
// Small blocks share a chunk, which one long-lived block keeps whole. So chunks are small too.
enum { CHUNK_PAGES = 4 };
enum { SPARE_BLOCKS = 8 };
enum { MAGIC = 0x0A0D17ED };

typedef struct {
  uint32_t magic, first_page;
  size_t size;
} header;

// By page. A chunk's figures are at its first page.
typedef struct {
  uint32_t live_blocks, pages;
  // The thread that allocated there.
  int32_t owner;
} page_record;

bool is_auditing;
static char* region;
static size_t region_bytes;
static page_record* pages;
// Any thread may allocate, so these are changed atomically.
static uintptr_t top, sealed;
static int32_t last_owner;
// The rest of this thread's chunk.
static THREAD_LOCAL struct {
  uintptr_t next, end;
  uint32_t first_page;
  int32_t owner;
} chunk;

// The first pages of the large blocks that this thread has freed last. New pages cost more than a tensor's arithmetic.
static THREAD_LOCAL struct {
  uint32_t first_pages[SPARE_BLOCKS];
  int count;
} spare;

static void* reserve(size_t size) {
  void* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory == MAP_FAILED ? NULL : memory;
}

// Returns 0, or -1 if the address space is refused. There is no way back.
EXPORT int64_t audit_take_over_heap(void) {
  // An emulator pays for each page that is reserved.
  for (int bits = is_emulated() ? LEAST_HEAP_BITS : MOST_HEAP_BITS; !region && bits >= LEAST_HEAP_BITS; bits--)
    region = reserve(region_bytes = 1UL << bits);
  pages = reserve(region_bytes / page_size * sizeof *pages);
  if (!region || !pages) return -1;
  top = sealed = (uintptr_t)region;
  // What libc allocates for a thread must not come from its main heap, which is watched.
  mallopt(M_ARENA_MAX, MAX_THREADS);
  // Any library may come to free a block of ours, and std::string allocates in the C++ runtime.
  redirect_everywhere(release_hooks);
  redirect_in_cxx_runtime(allocator_hooks);
  open_own_memory();
  is_auditing = true;
  return 0;
}

bool heap_owns(const void* block) { return region && (uintptr_t)block - (uintptr_t)region < region_bytes; }
static uint32_t page_of(uintptr_t address) { return (address - (uintptr_t)region) / page_size; }
static header* header_of(const void* block) { return (header*)block - 1; }

size_t heap_size_of(const void* block) {
  IN_RUNTIME;
  return header_of(block)->size;
}

// Its first reference belongs to the caller.
static uintptr_t new_chunk(size_t size) {
  size = (size + page_size - 1) & -page_size;
  uintptr_t begin = __atomic_fetch_add(&top, size, __ATOMIC_RELAXED);
  if (begin + size > (uintptr_t)region + region_bytes) return 0;
  if (!chunk.owner) chunk.owner = __atomic_add_fetch(&last_owner, 1, __ATOMIC_RELAXED);
  for (uintptr_t at = begin; at < begin + size; at += page_size) pages[page_of(at)].owner = chunk.owner;
  pages[page_of(begin)].live_blocks = 1;
  pages[page_of(begin)].pages = size / page_size;
  return begin;
}

static uintptr_t address_of_page(uint32_t page) { return (uintptr_t)region + (size_t)page * page_size; }

static void give_back(uint32_t first_page) {
  madvise((void*)address_of_page(first_page), (size_t)pages[first_page].pages * page_size, MADV_DONTNEED);
}

static uint32_t remove_spare(int place) {
  uint32_t first_page = spare.first_pages[place];
  for (spare.count--; place < spare.count; place++) spare.first_pages[place] = spare.first_pages[place + 1];
  return first_page;
}

static void drop_reference(uint32_t first_page) {
  if (__atomic_sub_fetch(&pages[first_page].live_blocks, 1, __ATOMIC_ACQ_REL)) return;
  bool is_own_and_new = pages[first_page].owner == chunk.owner && address_of_page(first_page) >= sealed;
  if (!is_watching || !is_own_and_new || pages[first_page].pages <= CHUNK_PAGES) return give_back(first_page);
  if (spare.count == SPARE_BLOCKS) give_back(remove_spare(0));
  spare.first_pages[spare.count++] = first_page;
}

// 0 if none fits. It is cleared, since every block of this heap begins as zeros.
static uintptr_t spare_chunk(size_t size) {
  for (int place = spare.count - 1; place >= 0; place--) {
    page_record* first = &pages[spare.first_pages[place]];
    size_t room = (size_t)first->pages * page_size;
    if (address_of_page(spare.first_pages[place]) < sealed) {
      give_back(remove_spare(place));
    } else if (size <= room && room < size + page_size) {
      first->live_blocks = 1;
      return (uintptr_t)memset((void*)address_of_page(remove_spare(place)), 0, room);
    }
  }
  return 0;
}

static void* place(uintptr_t from, size_t size, size_t alignment, uint32_t first_page) {
  void* block = (void*)((from + sizeof(header) + alignment - 1) & -alignment);
  *header_of(block) = (header){MAGIC, first_page, size};
  return block;
}

// NULL leaves the request to the ordinary heap, which knows how to refuse it.
void* heap_take(size_t size, size_t alignment) {
  if (alignment < sizeof(header)) alignment = sizeof(header);
  if (size > region_bytes / 16 || alignment > region_bytes / 16 || alignment & (alignment - 1)) return NULL;
  size_t room = size + alignment + sizeof(header);
  if (room > page_size) {
    uintptr_t own = spare_chunk(room);
    if (!own) own = new_chunk(room);
    return own ? place(own, size, alignment, page_of(own)) : NULL;
  }
  if (chunk.next < sealed || chunk.next + room > chunk.end) {
    uintptr_t begin = new_chunk(CHUNK_PAGES * page_size);
    if (!begin) return NULL;
    if (chunk.end) drop_reference(chunk.first_page);
    chunk.next = begin;
    chunk.end = begin + CHUNK_PAGES * page_size;
    chunk.first_page = page_of(begin);
  }
  __atomic_add_fetch(&pages[chunk.first_page].live_blocks, 1, __ATOMIC_RELAXED);
  void* block = place(chunk.next, size, alignment, chunk.first_page);
  chunk.next = (uintptr_t)block + size;
  return block;
}

bool heap_release(void* block, site_id site) {
  if (!heap_owns(block)) return false;
  if (is_watching) watch_release(block, site);
  IN_RUNTIME;
  drop_reference(header_of(block)->first_page);
  return true;
}

span heap_block_at(uintptr_t address) {
  bool may_be_one =
      heap_owns((void*)address) && address % sizeof(header) == 0 && address > (uintptr_t)region && address < top;
  if (!may_be_one || header_of((void*)address)->magic != MAGIC) return (span){0, 0};
  return (span){address, address + header_of((void*)address)->size};
}

bool heap_is_own_page(uintptr_t address) {
  return heap_owns((void*)address) && pages[page_of(address)].owner == chunk.owner;
}

span heap_seal(void) {
  sealed = top;
  return (span){(uintptr_t)region, sealed};
}
