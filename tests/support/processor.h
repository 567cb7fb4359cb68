// The one instruction that the planted code needs of each processor: the hint in a spin.
#ifdef __aarch64__
#define PAUSE() __asm__ volatile("yield")
#else
#define PAUSE() __builtin_ia32_pause()
#endif
