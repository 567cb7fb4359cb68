// Turns the calls that a loaded library makes to the C and C++ runtimes into points, by rewriting
// its import table. The file on disk is untouched, and nothing need be preloaded.
#include "core.h"

#include <dlfcn.h>
#include <link.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { MAX_MODULES = 32, PAGE = 4096 };

static struct {
  uintptr_t base, code_begin, code_end;
} modules[MAX_MODULES];
static int module_count;

int64_t site_of(uintptr_t address) {
  for (int i = 0; i < module_count; i++)
    if (address >= modules[i].code_begin && address < modules[i].code_end)
      return (int64_t)(i + 1) << MODULE_SHIFT | (address - modules[i].base);
  return 0;
}

uintptr_t address_of(int64_t site) {
  int64_t index = (site >> MODULE_SHIFT) - 1;
  if (index < 0 || index >= module_count) return 0;
  uintptr_t address = modules[index].base + (site & ((1LL << MODULE_SHIFT) - 1));
  return site_of(address) == site ? address : 0;
}

#define CALLER (me ? site_of((uintptr_t)__builtin_return_address(0)) : 0)
#define PARAMETERS long a, long b, long c, long d, long e, long f
#define ARGUMENTS a, b, c, d, e, f
typedef long (*function)(PARAMETERS);

// X(symbol, whether the call takes the GIL)
#define PLAIN_POINTS(X)                                                                            \
  X(malloc, 0) X(calloc, 0) X(realloc, 0) X(free, 0) X(posix_memalign, 0) X(aligned_alloc, 0)      \
  X(_Znwm, 0) X(_Znam, 0) X(_ZdlPv, 0) X(_ZdlPvm, 0) X(_ZdaPv, 0) X(_ZdaPvm, 0)                    \
  X(_ZNSt6chrono3_V212system_clock3nowEv, 0) X(_ZNSt6chrono3_V212steady_clock3nowEv, 0)            \
  X(PyEval_SaveThread, 0) X(PyEval_RestoreThread, 1) X(PyEval_AcquireThread, 1) X(PyGILState_Ensure, 1)
#define OTHER_HOOKS(X) \
  X(pthread_mutex_lock, 0) X(pthread_mutex_trylock, 0) X(pthread_mutex_unlock, 0) X(sched_yield, 0) X(syscall, 0)

#define DECLARE_REAL(name, takes_gil) static function real_##name;
PLAIN_POINTS(DECLARE_REAL) OTHER_HOOKS(DECLARE_REAL)

#define DEFINE_POINT(name, takes_gil)   \
  static long hook_##name(PARAMETERS) { \
    int64_t site = CALLER;              \
    if (site) point(site, takes_gil);   \
    return real_##name(ARGUMENTS);      \
  }
PLAIN_POINTS(DEFINE_POINT)

static long hook_pthread_mutex_lock(PARAMETERS) {
  int64_t site = CALLER;
  return site ? lock_at((void*)a, site, 0) : real_pthread_mutex_lock(ARGUMENTS);
}

static long hook_pthread_mutex_trylock(PARAMETERS) {
  int64_t site = CALLER;
  if (site) point(site, 0);
  int status = real_pthread_mutex_trylock(ARGUMENTS);
  if (site && !status) note_held((void*)a, site);
  return status;
}

static long hook_pthread_mutex_unlock(PARAMETERS) {
  return me ? unlock_at((void*)a, CALLER, 0) : real_pthread_mutex_unlock(ARGUMENTS);
}

// A spin lock's way of waiting: its holder may be parked.
static long hook_sched_yield(PARAMETERS) {
  if (me) {
    stop_walk();
    give_way();
  }
  return real_sched_yield(ARGUMENTS);
}

// nsync (ORT up to 1.20) and Abseil wait on futexes. Waking for no reason is allowed, so waiting
// for the word to change and returning is a faithful model.
static long hook_syscall(long number, long word, long operation, long value, long timeout, long word2, long mask) {
  int command = operation & FUTEX_CMD_MASK;
  if (me && number == SYS_futex && !timeout && (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET)) {
    await_word((int*)word, value, 0);
    return 0;
  }
  return ((long (*)(long, ...))(void*)real_syscall)(number, word, operation, value, timeout, word2, mask);
}

#define ROW(name, takes_gil) {#name, (void*)hook_##name, &real_##name},
static const struct {
  const char* name;
  void* hook;
  function* real;
} hooks[] = {PLAIN_POINTS(ROW) OTHER_HOOKS(ROW)};

static int unprotect(uintptr_t begin, uintptr_t end, int protection) {
  begin &= -(uintptr_t)PAGE;
  return mprotect((void*)begin, end - begin, protection | PROT_READ | PROT_WRITE);
}

static int redirect_imports(struct link_map* map) {
  uintptr_t entry[DT_NUM] = {0};
  for (ElfW(Dyn)* item = map->l_ld; item->d_tag != DT_NULL; item++)
    if (item->d_tag < DT_NUM) entry[item->d_tag] = item->d_un.d_ptr;
  const ElfW(Sym)* symbols = (void*)entry[DT_SYMTAB];
  const int tables[2][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
  for (int t = 0; t < 2; t++) {
    const ElfW(Rela)* first = (void*)entry[tables[t][0]];
    for (const ElfW(Rela)* r = first; r < first + entry[tables[t][1]] / sizeof *r; r++) {
      int type = ELF64_R_TYPE(r->r_info);
      const ElfW(Sym)* symbol = &symbols[ELF64_R_SYM(r->r_info)];
      if ((type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) || symbol->st_shndx != SHN_UNDEF) continue;
      void** slot = (void**)(map->l_addr + r->r_offset);
      for (size_t h = 0; h < sizeof hooks / sizeof *hooks; h++) {
        if (!*slot || strcmp((char*)entry[DT_STRTAB] + symbol->st_name, hooks[h].name)) continue;
        if (!*hooks[h].real) *hooks[h].real = (function)*slot;
        if (*hooks[h].real != (function)*slot) continue;  // bound to another implementation
        if (unprotect((uintptr_t)slot, (uintptr_t)(slot + 1), 0)) return -1;
        *slot = hooks[h].hook;
      }
    }
  }
  return 0;
}

static int find_code(struct dl_phdr_info* info, size_t size, void* map) {
  if (info->dlpi_addr != ((struct link_map*)map)->l_addr) return 0;
  uintptr_t begin = UINTPTR_MAX, end = 0;
  for (const ElfW(Phdr)* part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
    if (part->p_type != PT_LOAD || !(part->p_flags & PF_X)) continue;
    uintptr_t from = info->dlpi_addr + part->p_vaddr, to = from + part->p_memsz;
    if (unprotect(from, to, PROT_EXEC)) return -1;  // for breakpoints
    begin = from < begin ? from : begin, end = to > end ? to : end;
  }
  modules[module_count].base = info->dlpi_addr;
  modules[module_count].code_begin = begin, modules[module_count].code_end = end;
  return 1;
}

// Loads the library with its imports bound, and takes control of it. Returns 0, or -1 if refused.
EXPORT int64_t sched_attach(const char* path) {
  struct link_map* map;
  void* handle = dlopen(path, RTLD_NOW);
  if (!handle || module_count == MAX_MODULES || dlinfo(handle, RTLD_DI_LINKMAP, &map)) return -1;
  if (dl_iterate_phdr(find_code, map) != 1 || redirect_imports(map)) return -1;
  module_count++;
  return 0;
}
