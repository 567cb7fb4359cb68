// Puts this process's mappings and pages back as they were. It allocates nothing, and only reads from libc's state.
#include "rewind.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// With more memory, or more of it changed, a plain fork is no slower.
enum { MOST_PAGES = 1 << 18, MOST_CHANGED_BYTES = 32 << 20, MOST_MAPPINGS = 4096, MAPS_BYTES = 1 << 19 };
enum { SMALLEST_PAGE = 4096, ENTRIES_PER_READ = 8192, GET_MEMORY_MERGE = 68 };
// The bits of an entry of /proc/self/pagemap.
static const uint64_t PRESENT = 1ull << 63, SWAPPED = 1ull << 62, OF_A_FILE = 1ull << 61, UNSHARED = 1ull << 56;
// What a page was when it was recorded, until it is found changed. It then stays so, since it is never shared again.
enum { EMPTY_OR_OF_A_FILE, ANONYMOUS, CHANGED };

typedef struct {
  uint16_t kind;
  // A word that was not 0. A page that is discarded and then read is shared too, as the kernel's page of zeros.
  uint16_t witness_index;
  uint32_t witness;
} page_state;

typedef struct {
  span extent;
  bool is_writable;
  // Whether it is private and can be read, so that it may hold changes.
  bool is_watched;
} mapping;

struct memory_record {
  span keepers_own;
  long heap_end;
  int mapping_count, changed_count;
  mapping mappings[MOST_MAPPINGS];
  char maps[MAPS_BYTES], present_maps[MAPS_BYTES];
  page_state states[MOST_PAGES];
  uint64_t entries[ENTRIES_PER_READ];
  // The pages that have ever been found changed, and what each held at first.
  uintptr_t changed[MOST_CHANGED_BYTES / SMALLEST_PAGE];
  _Alignas(SMALLEST_PAGE) char originals[MOST_CHANGED_BYTES];
};
const size_t memory_record_bytes = sizeof(memory_record);

static bool read_maps(char* text) {
  int file = open("/proc/self/maps", O_RDONLY);
  ssize_t size = 0, more = -1;
  while (file >= 0 && (more = read(file, text + size, MAPS_BYTES - 1 - size)) > 0) size += more;
  close(file);
  text[size] = 0;
  return !more && size < MAPS_BYTES - 1;
}

// Moves `line` on to the next one.
static mapping parse_mapping(char** line) {
  mapping found = {.extent.begin = strtoul(*line, line, 16)};
  found.extent.end = strtoul(*line + 1, line, 16);
  const char* rights = *line + 1;
  *line = strchr(*line, '\n') + 1;
  bool is_kernels = found.extent.begin >> 63;
  found.is_writable = rights[1] == 'w';
  found.is_watched = rights[0] == 'r' && rights[3] == 'p' && !is_kernels;
  return found;
}

typedef bool page_visitor(memory_record*, const mapping* within, uintptr_t page, uint64_t entry, page_state*);

static inline bool visit_pages(memory_record* record, page_visitor* visit) {
  int file = open("/proc/self/pagemap", O_RDONLY);
  bool is_fine = file >= 0;
  page_state* state = record->states;
  for (const mapping* each = record->mappings; each < record->mappings + record->mapping_count; each++) {
    for (uintptr_t page = each->extent.begin; is_fine && each->is_watched && page < each->extent.end;) {
      size_t count = (each->extent.end - page) / page_size;
      if (count > ENTRIES_PER_READ) count = ENTRIES_PER_READ;
      is_fine = state + count <= record->states + MOST_PAGES &&
                pread(file, record->entries, 8 * count, page / page_size * 8) == (ssize_t)(8 * count);
      for (size_t i = 0; is_fine && i < count; i++, page += page_size, state++) {
        bool is_keepers = record->keepers_own.begin <= page && page < record->keepers_own.end;
        is_fine = is_keepers || visit(record, each, page, record->entries[i], state);
      }
    }
  }
  close(file);
  return is_fine;
}

static bool is_anonymous(uint64_t entry) { return entry & (PRESENT | SWAPPED) && !(entry & OF_A_FILE); }

static bool note_page(memory_record* record, const mapping* within, uintptr_t page, uint64_t entry, page_state* state) {
  if (!is_anonymous(entry)) return true;
  const uint32_t* words = (const uint32_t*)page;
  size_t index = 0;
  while (!words[index] && index + 1 < page_size / sizeof *words) index++;
  *state = (page_state){ANONYMOUS, index, words[index]};
  return true;
}

bool record_memory(memory_record* record, span keepers_own) {
  record->keepers_own = keepers_own;
  record->heap_end = syscall(SYS_brk, 0);
  // Where the kernel merges equal pages, a changed one may be shared again.
  if (prctl(GET_MEMORY_MERGE, 0, 0, 0, 0) == 1 || !read_maps(record->maps)) return false;
  for (char* line = record->maps; *line;) {
    if (record->mapping_count == MOST_MAPPINGS) return false;
    record->mappings[record->mapping_count++] = parse_mapping(&line);
  }
  return visit_pages(record, note_page);
}

// A driver, such as a GPU's, may keep state for as long as the address space lives.
static bool maps_a_device(char* maps) {
  for (char *path, *end = maps; (path = strstr(end, " /dev/")); end++) {
    end = strchr(path, '\n');
    *end = 0;
    struct stat file;
    if (!stat(path + 1, &file) && S_ISCHR(file.st_mode)) return true;
  }
  return false;
}

// Unmaps all that lies between the recorded mappings. Those must then be just as they were.
static bool restore_mappings(memory_record* record) {
  if (!read_maps(record->present_maps) || maps_a_device(record->present_maps)) return false;
  if (syscall(SYS_brk, record->heap_end) != record->heap_end) return false;
  uintptr_t gap = 0;
  for (const mapping* each = record->mappings; each < record->mappings + record->mapping_count; each++) {
    // It fails harmlessly past the last address of a process, where the kernel may list a page of its own.
    if (gap < each->extent.begin) munmap((void*)gap, each->extent.begin - gap);
    gap = each->extent.end;
  }
  return read_maps(record->present_maps) && !strcmp(record->maps, record->present_maps);
}

static bool is_as_recorded(uintptr_t page, uint64_t entry, const page_state* state) {
  if (state->kind == EMPTY_OR_OF_A_FILE) return !is_anonymous(entry);
  bool is_shared = (entry & (PRESENT | OF_A_FILE | UNSHARED)) == PRESENT;
  return is_shared && ((const uint32_t*)page)[state->witness_index] == state->witness;
}

static bool note_change(memory_record* record, const mapping* within, uintptr_t page, uint64_t entry,
                        page_state* state) {
  if (state->kind == CHANGED || is_as_recorded(page, entry, state)) return true;
  if (!within->is_writable || record->changed_count * page_size == MOST_CHANGED_BYTES) return false;
  state->kind = CHANGED;
  record->changed[record->changed_count++] = page;
  return true;
}

static bool fetch_originals(memory_record* record, int first, pid_t original) {
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/mem", original);
  int file = open(path, O_RDONLY);
  bool is_fine = file >= 0;
  for (int end; is_fine && first < record->changed_count; first = end) {
    end = first + 1;
    while (end < record->changed_count && record->changed[end] == record->changed[end - 1] + page_size) end++;
    ssize_t size = (end - first) * page_size;
    is_fine = pread(file, record->originals + first * page_size, size, record->changed[first]) == size;
  }
  close(file);
  return is_fine;
}

bool restore_memory(memory_record* record, pid_t original) {
  int known = record->changed_count;
  if (!restore_mappings(record) || !visit_pages(record, note_change) || !fetch_originals(record, known, original)) {
    return false;
  }
  for (int i = 0; i < record->changed_count; i++) {
    memcpy((void*)record->changed[i], record->originals + i * page_size, page_size);
  }
  return true;
}
