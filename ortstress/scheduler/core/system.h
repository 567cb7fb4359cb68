// What the scheduler asks of a system. linux/ has it all. portable/ has the least that any POSIX system can do.

void install_system(void);
// May return for no reason.
void sleep_while(volatile int* word, int value);
void wake_sleepers(volatile int* word);
int own_thread_id(void);

// For the monitor.
void prepare_monitor_thread(void);
int64_t cpu_time_of(sched_thread* thread);
bool is_asleep(sched_thread* thread);
// Lets the thread find out whether it spins, and give way if so.
void sample(sched_thread* thread);
void write_stacks(void);

// What the threads that are not scheduled, and the child processes, are doing. 0 if none can act by itself.
enum { CHILDREN_AT_WORK = 1, THREADS_AWAKE = 2, THREADS_WILL_WAKE = 4 };
int look_outside(void);

// Stops at an instruction. `address_of` is 0 for a site that has none.
uintptr_t address_of(site_id site);
void arm(sched_thread* self, preemption* due);
void end_walks_at(sched_thread* self, site_id site);
void disarm_all(sched_thread* self);
void set_breakpoints(sched_thread* self, uintptr_t except);
void lift_breakpoints(sched_thread* self);
int controlled_frames(site_id* frames, int most);

// Keeps only the mutexes that are really held: code that is not hooked may have unlocked the rest.
void forget_released_mutexes(sched_thread* self);

// The audit.
extern volatile bool is_watching;
void watch_point(sched_thread* self, point_kind kind);
