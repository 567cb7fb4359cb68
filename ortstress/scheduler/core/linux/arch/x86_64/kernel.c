// /proc lists system calls by this processor's own numbers.
#include "../arch.h"

long own_call_number(long listed) { return listed; }
