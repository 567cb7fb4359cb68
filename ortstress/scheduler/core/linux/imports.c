// Takes control of a loaded library by rewriting its import table. The file on disk is untouched, and
// nothing need be preloaded.
#include "linux.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>

// Libraries that are attached by name are numbered from 1, and the next number after these is Python's.
enum { MAX_MODULES = 254, MAX_DATA_SPANS = 4 * MAX_MODULES, MAX_BUSY_SLOTS = 1024 };

// Other threads read these without a lock, so an entry is complete before it is counted.
static struct {
  struct link_map* map;
  int64_t number;
  uintptr_t base;
  span code;
} modules[MAX_MODULES];
static _Atomic int module_count;
span module_data[MAX_DATA_SPANS];
int module_data_count;

// The slots of the hooks that do nothing for a free thread, unless there is an audit.
static struct {
  void** slot;
  const hook_row* row;
} busy_slots[MAX_BUSY_SLOTS];
static int busy_slot_count;

// BUSY_IMPORTS are those that a Run calls thousands of times. ALL_SLOTS also has a library's calls to its own
// exports, and function pointers in its data.
typedef enum { IMPORTS, BUSY_IMPORTS, ALL_SLOTS } reach;

static const hook_row* const wait_tables[] = {sleep_hooks, descriptor_hooks, process_hooks, NULL};

site_id site_of(uintptr_t address) {
  for (int i = 0; i < module_count; i++)
    if (address >= modules[i].code.begin && address < modules[i].code.end)
      return modules[i].number << MODULE_SHIFT | (address - modules[i].base);
  return 0;
}

static int index_of_number(int64_t number) {
  for (int i = 0; i < module_count; i++)
    if (modules[i].number == number) return i;
  return -1;
}

static int index_of_map(struct link_map* map) {
  for (int i = 0; i < module_count; i++)
    if (modules[i].map == map) return i;
  return -1;
}

bool is_controlled(struct link_map* map) { return index_of_map(map) >= 0; }

uintptr_t address_of(site_id site) {
  int index = index_of_number(site >> MODULE_SHIFT);
  if (index < 0) return 0;
  uintptr_t address = modules[index].base + (site & ((1LL << MODULE_SHIFT) - 1));
  return site_of(address) == site ? address : 0;
}

static int unprotect(uintptr_t begin, uintptr_t end, int protection) {
  begin &= -page_size;
  return mprotect((void*)begin, end - begin, protection | PROT_READ | PROT_WRITE);
}

static bool is_hook(void* function) {
  extern const char __ehdr_start[] __attribute__((visibility("hidden")));
  return (const char*)function > __ehdr_start && function < (void*)modules;
}

// `symbol_is_local`: the library defines it too, as libc does `free`, and its slot may not be bound yet.
static int redirect(struct link_map* map, void** slot, const hook_row* row, bool symbol_is_local, bool is_busy) {
  if (!*slot || *slot == row->hook) return 0;
  // A controlled library's own hook goes before the one that every library gets.
  if (is_hook(*slot)) {
    if (!is_busy) return 0;
    symbol_is_local = true;
  }
  // `dladdr` searches a library's symbols, which takes long.
  Dl_info owner, target;
  bool is_unbound = !symbol_is_local && *slot != *row->real && dladdr(slot, &owner) && dladdr(*slot, &target) &&
                    owner.dli_fbase == target.dli_fbase;
  void* bound = is_unbound || symbol_is_local ? dlsym(RTLD_DEFAULT, row->name) : *slot;
  // Python keeps the C++ runtime out of the global scope.
  if (!bound && is_unbound && is_controlled(map)) bound = dlsym(map, row->name);
  if (!*row->real) *row->real = bound;
  if (!bound || *row->real != bound) return 0;  // another implementation, which is not ours to replace
  if (unprotect((uintptr_t)slot, (uintptr_t)(slot + 1), 0)) return -1;
  *slot = row->hook;
  if (is_busy && busy_slot_count < MAX_BUSY_SLOTS) busy_slots[busy_slot_count++] = (typeof(*busy_slots)){slot, row};
  return 0;
}

static int redirect_imports(struct link_map* map, const hook_row* table, reach slots) {
  bool all_slots = slots == ALL_SLOTS, is_busy = slots == BUSY_IMPORTS;
  uintptr_t entry[DT_NUM] = {0};
  for (ElfW(Dyn)* item = map->l_ld; item && item->d_tag != DT_NULL; item++)
    if (item->d_tag < DT_NUM) entry[item->d_tag] = item->d_un.d_ptr;
  const ElfW(Sym)* symbols = (void*)entry[DT_SYMTAB];
  const int tables[2][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
  for (int t = 0; t < 2; t++) {
    const ElfW(Rela)* first = (void*)entry[tables[t][0]];
    for (const ElfW(Rela)* r = first; r < first + entry[tables[t][1]] / sizeof *r; r++) {
      int type = ELF64_R_TYPE(r->r_info);
      if (type != CALL_SLOT && type != ADDRESS_SLOT && !(all_slots && type == DATA_POINTER)) continue;
      const ElfW(Sym)* symbol = &symbols[ELF64_R_SYM(r->r_info)];
      bool is_local = symbol->st_shndx != SHN_UNDEF;
      if (is_local && !all_slots) continue;
      const char* name = (char*)entry[DT_STRTAB] + symbol->st_name;
      for (const hook_row* row = table; row->name; row++)
        if (!strcmp(name, row->name) && redirect(map, (void**)(map->l_addr + r->r_offset), row, is_local, is_busy))
          return -1;
    }
  }
  return 0;
}

struct link_map* map_of(void* handle) {
  struct link_map* map;
  return handle && !dlinfo(handle, RTLD_DI_LINKMAP, &map) ? map : NULL;
}

void redirect_in_cxx_runtime(const hook_row* table) {
  struct link_map* map = map_of(dlopen("libstdc++.so.6", RTLD_NOW | RTLD_NOLOAD));
  if (map) redirect_imports(map, table, IMPORTS);
}

// In every library but this one, whose calls must reach the real functions.
void redirect_everywhere(const hook_row* table) {
  Dl_info own;
  dladdr((void*)site_of, &own);
  for (struct link_map* map = map_of(dlopen(NULL, RTLD_NOW)); map; map = map->l_next)
    if (map->l_addr != (uintptr_t)own.dli_fbase) redirect_imports(map, table, ALL_SLOTS);
}

// Libraries are appended to the loader's list, so only those after the last that was seen are new.
EXPORT void sched_hook_waits(void) {
  static struct link_map* last_seen;
  static void* its_dynamic_section;
  struct link_map *first = map_of(dlopen(NULL, RTLD_NOW)), *map = first;
  while (map && (map != last_seen || map->l_ld != its_dynamic_section)) map = map->l_next;
  for (map = map ? map->l_next : first; map; map = map->l_next) {
    last_seen = map;
    its_dynamic_section = map->l_ld;
    if (is_hook(map->l_ld)) continue;
    for (const hook_row* const* table = wait_tables; *table; table++) redirect_imports(map, *table, IMPORTS);
    // Python's own modules let go of the GIL around waits, and around every call to the core.
    if (!strstr(map->l_name, "/lib-dynload/")) redirect_imports(map, gil_hooks, IMPORTS);
  }
}

EXPORT void sched_add_module_data(uintptr_t begin, uintptr_t end) {
  if (begin < end && module_data_count < MAX_DATA_SPANS) module_data[module_data_count++] = (span){begin, end};
}

static int find_segments(struct dl_phdr_info* info, size_t size, void* map) {
  if (info->dlpi_addr != ((struct link_map*)map)->l_addr) return 0;
  span code = {UINTPTR_MAX, 0};
  uintptr_t constants_end = 0;
  const ElfW(Phdr) * part, *parts_end = info->dlpi_phdr + info->dlpi_phnum;
  for (part = info->dlpi_phdr; part < parts_end; part++)
    if (part->p_type == PT_GNU_RELRO) constants_end = info->dlpi_addr + part->p_vaddr + part->p_memsz;
  for (part = info->dlpi_phdr; part < parts_end; part++) {
    uintptr_t from = info->dlpi_addr + part->p_vaddr, to = from + part->p_memsz;
    if (part->p_type != PT_LOAD) continue;
    if (part->p_flags & PF_X) {
      if (unprotect(from, to, PROT_EXEC)) return -1;  // for breakpoints
      if (from < code.begin) code.begin = from;
      if (to > code.end) code.end = to;
    } else if (part->p_flags & PF_W && to > constants_end) {
      if (from < constants_end) from = constants_end;
      sched_add_module_data(from & -page_size, (to + page_size - 1) & -page_size);
    }
  }
  modules[module_count].base = info->dlpi_addr;
  modules[module_count].code = code;
  return 1;
}

// For a load, which no schedule controls: the hooks that a Run meets thousands of times cost it a few percent.
EXPORT void sched_bypass_hooks(int64_t bypasses) {
  for (int i = 0; i < busy_slot_count; i++)
    *busy_slots[i].slot = bypasses ? *busy_slots[i].row->real : busy_slots[i].row->hook;
}

void redirect_in_controlled(const hook_row* table) {
  for (int i = 0; i < module_count; i++) redirect_imports(modules[i].map, table, IMPORTS);
}

int take_control(struct link_map* map, int64_t number) {
  const hook_row* busy_tables[] = {allocator_hooks, release_hooks, call_hooks, lock_hooks, NULL};
  const hook_row* other_tables[] = {blocking_hooks, thread_hooks, signal_hooks, hidden_state_hooks, device_hooks, NULL};
  if (module_count == MAX_MODULES || dl_iterate_phdr(find_segments, map) != 1) return -1;
  // Two copies of one file have one build id.
  while (index_of_number(number) >= 0) number++;
  modules[module_count].map = map;
  modules[module_count].number = number;
  module_count++;
  for (const hook_row** table = busy_tables; *table; table++)
    if (redirect_imports(map, *table, BUSY_IMPORTS)) return -1;
  for (const hook_row** table = other_tables; *table; table++)
    if (redirect_imports(map, *table, IMPORTS)) return -1;
  for (const hook_row* const* table = wait_tables; *table; table++)
    if (redirect_imports(map, *table, IMPORTS)) return -1;
  return follows_loads() ? redirect_imports(map, loading_hooks, IMPORTS) : 0;
}

void hook_uncontrolled_libraries(void) {
  // std::thread, condition variables, futures and static guards block inside the C++ runtime.
  redirect_in_cxx_runtime(blocking_hooks);
  redirect_in_cxx_runtime(sleep_hooks);
  redirect_in_cxx_runtime(thread_hooks);
  redirect_everywhere(notifying_hooks);
}

// Loads the library with its imports bound, and takes control of it. Returns 0, or -1 if refused.
EXPORT int64_t sched_attach(const char* path) {
  static int64_t last_number;
  struct link_map* map = map_of(dlopen(path, RTLD_NOW));
  if (!map || (!is_controlled(map) && take_control(map, last_number + 1))) return -1;
  // Stored schedules know it by this number, even if controlled code has loaded it already.
  modules[index_of_map(map)].number = ++last_number;
  hook_uncontrolled_libraries();
  return 0;
}

EXPORT int64_t sched_module_count(void) { return module_count; }
EXPORT int64_t sched_module_number(int64_t index) { return modules[index].number; }
EXPORT const char* sched_module_path(int64_t index) { return modules[index].map->l_name; }
