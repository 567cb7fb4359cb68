// The kernel is taken to be this processor's own.
#include "../arch.h"

bool is_emulated(void) { return false; }
long own_call_number(long listed) { return listed; }
