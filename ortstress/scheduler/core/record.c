// The record of a trial's choices. Two runs of one schedule have the same digest, unless real time had a say.
#include "core.h"

#include <stddef.h>
#include <string.h>

trial_record record;
trial_observer observer;

void reset_record(void) { memset(&record, 0, offsetof(trial_record, choices)); }

void record_choice(int kind, sched_thread* taken, bool (*is_possible)(sched_thread*)) {
  choice made = {kind, taken->record.number, taken->site, 0, {0}, 0};
  if (settings.follows_turns) made.python_threads = python_threads_in_line();
  uint64_t digest = (record.digest * 31 + kind) * 1031 + made.taken;
  FOR_EACH_THREAD(thread) {
    if (!is_possible(thread)) continue;
    digest = digest * 1031 + thread->record.number;
    if (made.count < MAX_ALTERNATIVES) made.possible[made.count++] = thread->record.number;
  }
  record.digest = (digest ^ digest >> 29) & INT64_MAX;
  if (record.choice_count < MAX_CHOICES) record.choices[record.choice_count++] = made;
  if (observer.choice) observer.choice(kind, taken);
}

EXPORT trial_record* sched_trial_record(void) { return &record; }
