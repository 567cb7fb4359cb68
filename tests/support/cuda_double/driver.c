#include <stdlib.h>

static int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

int cuDriverGetVersion(int* version) { return *version = setting("DOUBLE_DRIVER_VERSION", 13000), 0; }
int cuDeviceGetCount(int* count) { return *count = setting("DOUBLE_DEVICES", 1), 0; }
int cuInit(unsigned flags) { return 0; }
