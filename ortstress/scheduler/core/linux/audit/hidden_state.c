// Functions of libc that keep one state for the whole process. An audit cannot protect libc's own memory,
// so it takes each call of these for a write to a global.
#include "audit.h"

// Each stands for the address of one state. Nothing is ever mapped there.
enum { RANDOM = 8, RAND48 = 16, TOKENS = 24, CALENDAR = 32, LOCALE = 40, ENVIRONMENT = 48, FOLDER = 56 };

static void note_call(site_id site, uintptr_t state) {
  point(site, CALLS);
  if (!site || !is_watching || watches_shards || !me()) return;
  IN_RUNTIME;
  mark_as_call(record_access(my_thread, site, state, GLOBAL, false));
}

// None takes more than three arguments, or a floating-point one.
#define KEEPS_STATE(result, name, state)                      \
  HOOK(result, name, uintptr_t a, uintptr_t b, uintptr_t c) { \
    note_call(CALLER, state);                                 \
    return real_##name(a, b, c);                              \
  }
KEEPS_STATE(uintptr_t, srand, RANDOM)
KEEPS_STATE(uintptr_t, rand, RANDOM)
KEEPS_STATE(uintptr_t, srandom, RANDOM)
KEEPS_STATE(uintptr_t, random, RANDOM)
KEEPS_STATE(uintptr_t, srand48, RAND48)
KEEPS_STATE(uintptr_t, lrand48, RAND48)
KEEPS_STATE(double, drand48, RAND48)
KEEPS_STATE(uintptr_t, strtok, TOKENS)
KEEPS_STATE(uintptr_t, localtime, CALENDAR)
KEEPS_STATE(uintptr_t, gmtime, CALENDAR)
KEEPS_STATE(uintptr_t, asctime, CALENDAR)
KEEPS_STATE(uintptr_t, ctime, CALENDAR)
KEEPS_STATE(uintptr_t, setlocale, LOCALE)
KEEPS_STATE(uintptr_t, setenv, ENVIRONMENT)
KEEPS_STATE(uintptr_t, putenv, ENVIRONMENT)
KEEPS_STATE(uintptr_t, unsetenv, ENVIRONMENT)
KEEPS_STATE(uintptr_t, chdir, FOLDER)

const hook_row hidden_state_hooks[] = {
    ROW(srand),     ROW(rand),   ROW(srandom),   ROW(random),   ROW(srand48), ROW(lrand48),
    ROW(drand48),   ROW(strtok), ROW(localtime), ROW(gmtime),   ROW(asctime), ROW(ctime),
    ROW(setlocale), ROW(setenv), ROW(putenv),    ROW(unsetenv), ROW(chdir),   {0}};
