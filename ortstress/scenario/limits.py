"""Limits on input, well above real use. docs/reference.md lists them."""

FILE_BYTES = 1 << 20
NESTING = 32
# Values in a scenario once its aliases are expanded.
VALUES = 200_000
SESSIONS = 256
THREADS = 255
POOL_THREADS = 1024
STEPS = 1_000_000
VARIANTS = 256
MATRIX_KEYS = 256
TENSOR_BYTES = 1 << 31
# Inputs may take one part in so many of the memory. A worker holds every set and its answer, and each call a copy.
MEMORY_PARTS_FOR_A_SET = 16
MEMORY_PARTS_FOR_ALL_SETS = 4
# Sizes for one dimension, and choices for one input.
INPUT_SETS = 16
# Each sample costs set-up a session of its own. Of more than this, some are picked.
SAMPLES = 64
SAMPLES_FOR_LARGE_MODEL = 16
PREEMPTIONS = 16
