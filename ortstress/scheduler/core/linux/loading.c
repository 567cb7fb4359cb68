// Takes control of libraries as they are loaded. Each is numbered by its build id, so that its sites are the same
// whatever was loaded before it. It is never unloaded, since those sites must stay valid.
#include "audit/audit.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A site is positive, and a few numbers are left for libraries whose own is taken.
enum { BUILD_ID_MODULES = (1 << (63 - MODULE_SHIFT)) - 2 * FIRST_BUILD_ID_MODULE };
// A library without a build id is known by so much of its code.
enum { MOST_HASHED_BYTES = 1 << 20 };

// Beginnings of file names, with spaces between them. NULL while loads are not followed.
static char* left_alone;
// Taken through the scheduler, since a thread may be preempted in a constructor while it holds the loader's own lock.
static pthread_mutex_t loading = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

bool follows_loads(void) { return left_alone; }

typedef struct {
  struct link_map* map;
  const uint8_t* bytes;
  size_t size;
} identity;

static bool find_build_id(const char* notes, size_t size, size_t alignment, identity* found) {
  for (const char* at = notes; at + sizeof(ElfW(Nhdr)) <= notes + size;) {
    const ElfW(Nhdr)* note = (const void*)at;
    const char* content = at + ((sizeof *note + note->n_namesz + alignment - 1) & -alignment);
    if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == sizeof "GNU" && !strcmp((char*)(note + 1), "GNU")) {
      found->bytes = (const uint8_t*)content;
      found->size = note->n_descsz;
      return true;
    }
    at = content + ((note->n_descsz + alignment - 1) & -alignment);
  }
  return false;
}

static int find_identity(struct dl_phdr_info* info, size_t size, void* given) {
  identity* found = given;
  if (info->dlpi_addr != found->map->l_addr) return 0;
  for (const ElfW(Phdr)* part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
    const char* begin = (const char*)(info->dlpi_addr + part->p_vaddr);
    if (part->p_type == PT_NOTE && find_build_id(begin, part->p_memsz, part->p_align == 8 ? 8 : 4, found)) break;
    if (part->p_type == PT_LOAD && part->p_flags & PF_X && !found->bytes) {
      found->bytes = (const uint8_t*)begin;
      found->size = part->p_filesz < MOST_HASHED_BYTES ? part->p_filesz : MOST_HASHED_BYTES;
    }
  }
  return 1;
}

// Stored schedules depend on this, so it must never change.
static int64_t number_of(struct link_map* map) {
  identity found = {map, NULL, 0};
  dl_iterate_phdr(find_identity, &found);
  uint64_t hash = 0;
  for (size_t i = 0; i < found.size; i++) hash = (hash + found.bytes[i] + 1) * 0x9E3779B97F4A7C15ULL ^ hash >> 32;
  return FIRST_BUILD_ID_MODULE + (hash >> 8) % BUILD_ID_MODULES;
}

static bool is_left_alone(const char* path) {
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
  for (const char* word = left_alone; *word; word += strspn(word, " ")) {
    size_t length = strcspn(word, " ");
    if (length && !strncmp(name, word, length)) return true;
    word += length;
  }
  return false;
}

// NULL if it is not loaded. The reference is never given back.
static struct link_map* keep_loaded(const char* name) { return map_of(dlopen(name, RTLD_LAZY | RTLD_NOLOAD)); }

static void control_with_dependencies(struct link_map* map) {
  if (!map || !*map->l_name || is_controlled(map) || is_left_alone(map->l_name)) return;
  if (!keep_loaded(map->l_name) || take_control(map, number_of(map))) return;
  const char* names = NULL;
  for (ElfW(Dyn)* item = map->l_ld; item->d_tag != DT_NULL; item++)
    if (item->d_tag == DT_STRTAB) names = (const char*)item->d_un.d_ptr;
  for (ElfW(Dyn)* item = map->l_ld; item->d_tag != DT_NULL; item++)
    if (item->d_tag == DT_NEEDED) control_with_dependencies(keep_loaded(names + item->d_un.d_val));
}

static void finish_loading(void) {
  hook_uncontrolled_libraries();
  // Any library may come to free a block of the audit's heap.
  if (is_auditing) redirect_everywhere(release_hooks);
  dlerror();  // forgets the core's own failed look-ups
}

// The folders in which the loader looks for what this library loads, in order. The caller frees them.
static Dl_serinfo* folders_of(struct link_map* map) {
  Dl_serinfo sizes, *folders;
  if (dlinfo(map, RTLD_DI_SERINFOSIZE, &sizes) || !(folders = malloc(sizes.dls_size))) return NULL;
  *folders = sizes;
  if (dlinfo(map, RTLD_DI_SERINFO, folders)) folders->dls_cnt = 0;
  return folders;
}

static bool find_in(Dl_serinfo* folders, const char* name, char path[PATH_MAX]) {
  for (unsigned i = 0; folders && i < folders->dls_cnt; i++) {
    snprintf(path, PATH_MAX, "%s/%s", (folders->dls_serpath + i)->dls_name, name);
    if (!access(path, R_OK)) return true;
  }
  return false;
}

static struct link_map* library_at(void* address) {
  Dl_info unused;
  struct link_map* map;
  return dladdr1(address, &unused, (void**)&map, RTLD_DL_LINKMAP) ? map : NULL;
}

// What the core would find just the same is left to the loader, which also has its cache to go by.
static bool is_in_callers_own_folder(const char* name, struct link_map* caller, char path[PATH_MAX]) {
  char for_core[PATH_MAX];
  Dl_serinfo *callers = folders_of(caller), *cores = folders_of(library_at((void*)library_at));
  bool is_own = find_in(callers, name, path) && (!find_in(cores, name, for_core) || strcmp(path, for_core));
  free(callers);
  free(cores);
  return is_own;
}

// The loader looks for a name in the folders of whoever calls it, which is now the core. So the folders of the
// real caller are tried here. Returns `name` itself if the loader needs no help.
static const char* as_caller_finds(const char* name, void* return_address, char path[PATH_MAX]) {
  struct link_map* caller = library_at(return_address);
  if (!caller) return name;
  const char *slash = strchr(name, '/'), *folder_end = strrchr(caller->l_name, '/');
  if (slash) {
    if (!folder_end || (strncmp(name, "$ORIGIN/", 8) && strncmp(name, "${ORIGIN}/", 10))) return name;
    snprintf(path, PATH_MAX, "%.*s%s", (int)(folder_end - caller->l_name), caller->l_name, slash);
    return path;
  }
  void* loaded = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  if (loaded) dlclose(loaded);
  return !loaded && is_in_callers_own_folder(name, caller, path) ? path : name;
}

HOOK(void*, dlopen, const char* name, int flags) {
  if (!name || !*name) return real_dlopen(name, flags);
  char path[PATH_MAX];
  lock_at(&loading, CALLER, false);
  suspend_watch();
  void* handle = real_dlopen(as_caller_finds(name, __builtin_return_address(0), path), flags);
  int saved_errno = errno;
  // After a failure nothing more may be asked of the loader, or the caller would lose its message.
  if (handle && !is_controlled(map_of(handle))) {
    control_with_dependencies(map_of(handle));
    finish_loading();
  }
  resume_watch();
  unlock_at(&loading);
  errno = saved_errno;
  return handle;
}

const hook_row loading_hooks[] = {ROW(dlopen), {0}};

EXPORT int64_t sched_attach_loaded(const char* path) {
  lock_at(&loading, 0, false);
  suspend_watch();
  struct link_map* map = keep_loaded(path);
  bool is_new = map && !is_controlled(map);
  int status = is_new ? take_control(map, number_of(map)) : map ? 0 : -1;
  if (is_new) finish_loading();
  resume_watch();
  unlock_at(&loading);
  return status;
}

static void forget_loading(void) { loading = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP; }

EXPORT void sched_follow_loads(const char* words) {
  if (left_alone) return;
  left_alone = strdup(words);
  pthread_atfork(NULL, NULL, forget_loading);
  redirect_in_controlled(loading_hooks);
}
