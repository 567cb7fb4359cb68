// A custom operator library whose kernels keep state, in the ways that real kernels have. Built with
// -DFIXED, each is its corrected twin, and each twin uses another idiom.
// Every operator copies a float tensor of rank 2, by way of its state.
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <cstring>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

#include "processor.h"

#ifdef FIXED
constexpr bool fixed = true;
#else
constexpr bool fixed = false;
#endif

struct Request {
  const float* x;
  float* y;
  int64_t size;
};

struct Kernel {
  virtual ~Kernel() = default;
  virtual void compute(Request request) = 0;
};

// So that the compiler keeps each read and write where the source has it.
static void barrier() { asm volatile("" ::: "memory"); }

static void copy(const float* from, float* to, int64_t size) {
  for (int64_t i = 0; i < size; i++) {
    to[i] = from[i];
    barrier();
  }
}

constexpr int CAPACITY = 4096;

class SpinLock {
  std::atomic<bool> taken{false};

 public:
  void lock() {
    while (taken.exchange(true, std::memory_order_acquire)) continue;
  }
  void unlock() { taken.store(false, std::memory_order_release); }
};

// The twin's scratch is thread-local.
struct ScratchMember : Kernel {
  std::vector<float> member = std::vector<float>(CAPACITY);
  void compute(Request r) override {
    static thread_local std::vector<float> own(CAPACITY);
    float* scratch = fixed ? own.data() : member.data();
    copy(r.x, scratch, r.size);
    copy(scratch, r.y, r.size);
  }
};

// The same, with every write inside libc. The twin holds a spin lock.
struct CopiedScratch : Kernel {
  float scratch[CAPACITY];
  SpinLock lock;
  void compute(Request r) override {
    if (fixed) lock.lock();
    memcpy(scratch, r.x, r.size * sizeof(float));
    barrier();
    memcpy(r.y, scratch, r.size * sizeof(float));
    if (fixed) lock.unlock();
  }
};

// A new buffer for each run, kept in a member. The twin holds a mutex.
struct ReplacedBuffer : Kernel {
  std::unique_ptr<float[]> buffer;
  std::mutex lock;
  void compute(Request r) override {
    std::unique_lock<std::mutex> held(lock, std::defer_lock);
    if (fixed) held.lock();
    buffer.reset(new float[CAPACITY]());
    barrier();
    copy(r.x, buffer.get(), r.size);
    copy(buffer.get(), r.y, r.size);
  }
};

// Harmless while every request has one shape. The twin uses a local.
struct ShapeMember : Kernel {
  std::atomic<int64_t> size;
  void compute(Request r) override {
    std::fill_n(r.y, r.size, 0.0f);
    size = r.size;
    copy(r.x, r.y, std::min(r.size, fixed ? r.size : size.load()));
  }
};

// Filled on first use, and taken for full as soon as its first entry is. The twin uses call_once.
struct LazyTable : Kernel {
  float table[64] = {};
  std::once_flag once;
  void fill() {
    for (float& entry : table) {
      entry = 1;
      barrier();
    }
  }
  void compute(Request r) override {
    if (fixed) {
      std::call_once(once, [this] { fill(); });
    } else if (!table[0]) {
      fill();
    }
    for (int64_t i = 0; i < r.size; i++) r.y[i] = r.x[i] * table[63];
  }
};

// The same for a whole process, so only its first runs can fail. The twin is a C++ static.
struct OncePerProcess : Kernel {
  void compute(Request r) override {
    static volatile bool is_ready;
    static volatile float late_one;
    static const float one = r.size / r.size;
    if (!fixed && !is_ready) {
      is_ready = true;
      late_one = 1;
    }
    for (int64_t i = 0; i < r.size; i++) r.y[i] = r.x[i] * (fixed ? one : late_one);
  }
};

// The twin writes its data first, and the flag atomically.
struct FlagBeforeData : Kernel {
  std::atomic<bool> is_ready{false};
  std::atomic<float> scale{0};
  void compute(Request r) override {
    if (!is_ready.load(std::memory_order_acquire)) {
      if (!fixed) is_ready.store(true, std::memory_order_release);
      scale.store(1, std::memory_order_release);
      is_ready.store(true, std::memory_order_release);
    }
    for (int64_t i = 0; i < r.size; i++) r.y[i] = r.x[i] * scale;
  }
};

// Each session locks its own mutex around a static. The twin's mutex is static too.
struct StaticScratch : Kernel {
  std::mutex own_lock;
  static inline std::mutex common_lock;
  static inline std::vector<float> scratch = std::vector<float>(1 << 20);
  void compute(Request r) override {
    std::lock_guard<std::mutex> held(fixed ? common_lock : own_lock);
    copy(r.x, scratch.data(), r.size);
    copy(scratch.data(), r.y, r.size);
  }
};

// The twin takes the writer's lock.
struct UnderReadersLock : Kernel {
  float scratch[CAPACITY];
  std::shared_mutex lock;
  void compute(Request r) override {
    fixed ? lock.lock() : lock.lock_shared();
    copy(r.x, scratch, r.size);
    copy(scratch, r.y, r.size);
    fixed ? lock.unlock() : lock.unlock_shared();
  }
};

// The twin waits until the value is back.
struct BorrowedValue : Kernel {
  std::atomic<int> scale{1};
  void compute(Request r) override {
    int borrowed = scale.exchange(0);
    while (fixed && !borrowed) {
      PAUSE();
      borrowed = scale.exchange(0);
    }
    for (int64_t i = 0; i < r.size; i++) r.y[i] = r.x[i] * borrowed;
    scale.fetch_add(borrowed);
  }
};

// Negates the caller's input and puts it back. The twin works on a copy.
struct BorrowedInput : Kernel {
  void compute(Request r) override {
    std::vector<float> own(r.x, r.x + r.size);
    float* x = fixed ? own.data() : const_cast<float*>(r.x);
    for (int pass = 0; pass < 2; pass++) {
      for (int64_t i = 0; i < r.size; i++) x[i] = -x[i];
      barrier();
    }
    copy(x, r.y, r.size);
  }
};

// A cache of the last shape: writers lock it, and a reader that hits does not. The twin swaps a shared_ptr.
struct UnlockedReader : Kernel {
  volatile int64_t key = 0, value = 0;
  std::mutex lock;
  std::shared_ptr<const int64_t> entry;
  void compute(Request r) override {
    int64_t size;
    if (fixed) {
      auto seen = std::atomic_load(&entry);
      if (!seen || *seen != r.size) std::atomic_store(&entry, seen = std::make_shared<const int64_t>(r.size));
      size = *seen;
    } else if (key == r.size) {
      size = value;
    } else {
      std::lock_guard<std::mutex> held(lock);
      key = 0;
      value = size = r.size;
      key = r.size;
    }
    for (int64_t i = 0; i < r.size; i++) r.y[i] = size == r.size ? r.x[i] : 0;
  }
};

// An entry is in the map before it has its value. The twin makes it whole first, and hands it over in a future.
struct ShapeCache : Kernel {
  std::map<int64_t, float> scales;
  std::map<int64_t, std::shared_future<float>> promised;
  std::mutex lock;
  float scale_for(int64_t size) {
    std::unique_lock<std::mutex> held(lock);
    if (fixed) {
      std::promise<float> promise;
      auto [place, is_new] = promised.emplace(size, promise.get_future().share());
      held.unlock();
      if (is_new) promise.set_value(1);
      return place->second.get();
    }
    auto [place, is_new] = scales.emplace(size, 0);
    held.unlock();
    if (is_new) place->second = 1;
    return place->second;
  }
  void compute(Request r) override {
    float scale = scale_for(r.size);
    for (int64_t i = 0; i < r.size; i++) r.y[i] = r.x[i] * scale;
  }
};

// Takes the next of three buffers, as if no run could outlast three others. The twin's is on its stack.
struct BufferRing : Kernel {
  std::atomic<unsigned> taken{0};
  float ring[3][CAPACITY];
  void compute(Request r) override {
    float own[CAPACITY];
    float* scratch = fixed ? own : ring[taken++ % 3];
    copy(r.x, scratch, r.size);
    copy(scratch, r.y, r.size);
  }
};

// Its shared state is inside libc. The twin uses the reentrant function.
struct LibcState : Kernel {
  void compute(Request r) override {
    char text[] = "a b c d", *rest;
    auto next = [&](char* from) { return fixed ? strtok_r(from, " ", &rest) : strtok(from, " "); };
    int words = 0;
    for (char* word = next(text); word; word = next(nullptr)) words++;
    for (int64_t i = 0; i < r.size; i++) r.y[i] = r.x[i] * words / 4;
  }
};

// Decides to wait and begins to under two holds of its lock, and so can miss the only wake-up.
struct LostWakeUp : Kernel {
  std::mutex lock;
  std::condition_variable freed;
  bool is_busy = false;
  void compute(Request r) override {
    std::unique_lock<std::mutex> held(lock);
    if (fixed) {
      freed.wait(held, [&] { return !is_busy; });
    } else if (is_busy) {
      held.unlock();
      held.lock();
      freed.wait(held);
    }
    is_busy = true;
    held.unlock();
    copy(r.x, r.y, r.size);
    held.lock();
    is_busy = false;
    freed.notify_one();
  }
};

// Two threads of its own add to one total. In the twin each has its own.
struct OwnThreads : Kernel {
  void compute(Request r) override {
    volatile float totals[2] = {0, 0};
    auto work = [&](int which) {
      for (int i = 0; i < 8; i++) totals[fixed ? which : 0] = totals[fixed ? which : 0] + 1;
    };
    std::thread first(work, 0), second(work, 1);
    first.join();
    second.join();
    for (int64_t i = 0; i < r.size; i++) r.y[i] = r.x[i] * (totals[0] + totals[1]) / 16;
  }
};

// Two slots, and a third run that finds both taken shares the first. In the twin it uses its own stack.
struct TwoSlots : Kernel {
  std::atomic<bool> taken[2] = {false, false};
  float slots[2][CAPACITY];
  void compute(Request r) override {
    float own[CAPACITY];
    int slot = !taken[0].exchange(true) ? 0 : !taken[1].exchange(true) ? 1 : -1;
    float* scratch = slot >= 0 ? slots[slot] : fixed ? own : slots[0];
    copy(r.x, scratch, r.size);
    copy(scratch, r.y, r.size);
    if (slot >= 0) taken[slot] = false;
  }
};

// Runs take turns by a lock for as long as two counts agree. A lost update parts them for good, which harms only a
// later pair of runs. The twin counts atomically.
struct DriftingCount : Kernel {
  std::atomic<int> begun{0}, checked{0}, ended{0};
  std::atomic<bool> has_drifted{false};
  float scratch[CAPACITY];
  std::mutex lock;
  void compute(Request r) override {
    std::unique_lock<std::mutex> held(lock, std::defer_lock);
    bool skips_lock = has_drifted;
    checked++;
    fixed ? (void)begun++ : begun.store(begun.load() + 1);
    if (!skips_lock) held.lock();
    copy(r.x, scratch, r.size);
    copy(scratch, r.y, r.size);
    if (int count = ++ended; count == checked && begun < count) has_drifted = true;
  }
};

// A lost update leaves its count of runs wrong, which shows only a few runs later. The twin holds a lock.
struct StuckCount : Kernel {
  volatile int inside = 0, crowded_runs = 0;
  std::mutex lock;
  void compute(Request r) override {
    std::unique_lock<std::mutex> held(lock, std::defer_lock);
    if (fixed) held.lock();
    inside = inside + 1;
    crowded_runs = inside == 1 ? 0 : crowded_runs + 1;
    for (int64_t i = 0; i < r.size; i++) r.y[i] = crowded_runs > 2 ? 0 : r.x[i];
    inside = inside - 1;
  }
};

// Each run starts a thread that copies by way of a member. The twin gives it a buffer of the run's.
struct StartedScratch : Kernel {
  float member[CAPACITY];
  void compute(Request r) override {
    std::vector<float> own(CAPACITY);
    float* scratch = fixed ? own.data() : member;
    std::thread([&] {
      copy(r.x, scratch, r.size);
      copy(scratch, r.y, r.size);
    }).join();
  }
};

// Two threads of its own each read under the lock, and write under it again. The twin holds it throughout.
struct SplitSection : Kernel {
  void compute(Request r) override {
    std::mutex lock;
    int total = 0;
    auto work = [&] {
      std::unique_lock<std::mutex> held(lock);
      int before = total;
      if (!fixed) held.unlock(), held.lock();
      total = before + 1;
    };
    std::thread first(work), second(work);
    first.join();
    second.join();
    for (int64_t i = 0; i < r.size; i++) r.y[i] = r.x[i] * total / 2;
  }
};

// Counts its runs by compare-and-swap, which is no lock, although it sets the lowest bit. The twin holds a mutex.
struct CountedScratch : Kernel {
  std::atomic<int> events{0};
  float scratch[CAPACITY];
  std::mutex lock;
  void count() {
    for (int seen = events.load(); !events.compare_exchange_weak(seen, seen + 1);) continue;
  }
  void compute(Request r) override {
    std::unique_lock<std::mutex> held(lock, std::defer_lock);
    if (fixed) held.lock();
    count();
    copy(r.x, scratch, r.size);
    copy(scratch, r.y, r.size);
    count();
  }
};

// Correct in both builds: its unlocked counter changes no answer.
struct Statistics : Kernel {
  volatile int64_t calls = 0;
  void compute(Request r) override {
    calls = calls + 1;
    copy(r.x, r.y, r.size);
  }
};

// Correct in both builds: a thread that lives as long as the kernel does its copying.
struct HelperThread : Kernel {
  std::mutex turn, lock;
  std::condition_variable changed;
  Request* pending = nullptr;
  bool is_over = false;
  std::thread helper{[this] {
    std::unique_lock<std::mutex> held(lock);
    for (; changed.wait(held, [this] { return pending || is_over; }), !is_over; changed.notify_all()) {
      copy(pending->x, pending->y, pending->size);
      pending = nullptr;
    }
  }};
  void compute(Request r) override {
    std::lock_guard<std::mutex> mine(turn);
    std::unique_lock<std::mutex> held(lock);
    pending = &r;
    changed.notify_all();
    changed.wait(held, [this] { return !pending; });
  }
  ~HelperThread() override {
    lock.lock();
    is_over = true;
    lock.unlock();
    changed.notify_all();
    helper.join();
  }
};

// The little of ORT's C API that a custom operator needs, by index into its table.
enum { CREATE_DOMAIN = 26, DOMAIN_ADD = 27, ADD_DOMAIN = 28, TENSOR_DATA = 51, DIMENSIONS = 62, TYPE_AND_SHAPE = 65 };
enum { GET_INPUT = 90, GET_OUTPUT = 91, RELEASE_TYPE_AND_SHAPE = 99 };
using Function = void* (*)(...);
static Function* api;

static void compute(Kernel* kernel, void* context) {
  void *input, *output, *info;
  int64_t shape[2];
  Request request;
  api[GET_INPUT](context, 0L, &input);
  api[TYPE_AND_SHAPE](input, &info);
  api[DIMENSIONS](info, shape, 2L);
  api[RELEASE_TYPE_AND_SHAPE](info);
  api[GET_OUTPUT](context, 0L, shape, 2L, &output);
  api[TENSOR_DATA](input, &request.x);
  api[TENSOR_DATA](output, &request.y);
  request.size = shape[0] * shape[1];
  kernel->compute(request);
}

static long zero() { return 0; }
static long one() { return 1; }

struct Op {
  uint32_t version = 8;
  Kernel* (*create)();
  const char* (*get_name)(Op*) = [](Op* op) { return op->name; };
  long (*provider)() = zero, (*input_type)() = one, (*input_count)() = one, (*output_type)() = one,
       (*output_count)() = one;
  void (*compute)(Kernel*, void*) = ::compute;
  void (*destroy)(Kernel*) = [](Kernel* kernel) { delete kernel; };
  long (*input_kind)() = zero, (*output_kind)() = zero;
  const char* name;
  Op(const char* name, Kernel* (*create)()) : create(create), name(name) {}
};

#define OP(Name) Op(#Name, []() -> Kernel* { return new Name; })
static Op ops[] = {OP(ScratchMember),    OP(CopiedScratch),  OP(ReplacedBuffer), OP(ShapeMember),
                   OP(LazyTable),        OP(OncePerProcess), OP(FlagBeforeData), OP(StaticScratch),
                   OP(UnderReadersLock), OP(BorrowedValue),  OP(BorrowedInput),  OP(UnlockedReader),
                   OP(ShapeCache),       OP(OwnThreads),     OP(Statistics),     OP(HelperThread),
                   OP(BufferRing),       OP(LibcState),      OP(LostWakeUp),     OP(TwoSlots),
                   OP(DriftingCount),    OP(StuckCount),     OP(StartedScratch), OP(SplitSection),
                   OP(CountedScratch)};

extern "C" void* RegisterCustomOps(void* options, Function* (**base)(uint32_t)) {
  static void* domain;
  api = base[0](16);
  if (!domain) {
    api[CREATE_DOMAIN]("racy", &domain);
    for (Op& op : ops) api[DOMAIN_ADD](domain, &op);
  }
  return api[ADD_DOMAIN](options, domain);
}
