// Every atomic addition is stepped over here.
#include "../arch.h"

int addition_size(const ucontext_t* context) { return 0; }
uint64_t carry_out_addition(ucontext_t* context, uint64_t old) { return old; }
