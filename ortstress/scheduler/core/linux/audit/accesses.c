// The audit's records: one for each instruction, with the locks that were held.
#include "audit.h"

#include <string.h>

enum { MAX_NESTED_LOCKS = 16, INDEX_SLOTS = 2 * MAX_ACCESSES };

// Python reads these after each step.
EXPORT access_record audit_accesses[MAX_ACCESSES];
EXPORT int64_t audit_access_count, audit_overflowed;

// From a site to its record's number plus one, by open addressing.
static int16_t index_of[INDEX_SLOTS];
static int64_t last_section;
static THREAD_LOCAL struct {
  int count;
  int64_t section;
  held_lock locks[MAX_NESTED_LOCKS];
} held;

void watch_lock(void* lock, lock_mode mode) {
  if (!is_watching || held.count == MAX_NESTED_LOCKS) return;
  if (!held.count) held.section = ++last_section;
  held.locks[held.count++] = (held_lock){(int64_t)lock, mode, kind_of((uintptr_t)lock) == GLOBAL};
}

// A suspected lock that is let go again was a lock. One that never is was only a flag.
static void confirm(int64_t lock) {
  for (access_record* record = audit_accesses; record < audit_accesses + audit_access_count; record++)
    for (int i = 0; i < MAX_LOCKS; i++)
      if (record->locks[i].address == lock && record->locks[i].mode == SUSPECTED) record->locks[i].mode = EXCLUSIVE;
}

static void let_go(void* lock, bool is_released) {
  for (int i = held.count - 1; i >= 0; i--) {
    bool is_suspected = held.locks[i].mode == SUSPECTED;
    if (held.locks[i].address != (int64_t)lock || !(is_released || is_suspected)) continue;
    if (is_released && is_suspected) confirm((int64_t)lock);
    held.count--;
    memmove(&held.locks[i], &held.locks[i + 1], (held.count - i) * sizeof *held.locks);
    return;
  }
}

void watch_unlock(void* lock) { let_go(lock, true); }
void forget_suspected_lock(void* word) { let_go(word, false); }

bool holds_exclusive_lock(void) {
  for (int i = 0; i < held.count; i++)
    if (held.locks[i].mode != READER) return true;
  return false;
}

static bool is_locked_in(const access_record* record, lock_mode mode) {
  for (int i = 0; i < MAX_LOCKS; i++)
    if (record->locks[i].mode == mode) return true;
  return false;
}

static void describe(access_record* record, sched_thread* by, uintptr_t address, memory_kind memory) {
  record->memory = memory;
  record->address = address;
  record->thread = by->record.number;
  record->time_ns = now(CLOCK_MONOTONIC);
  record->points = by->record.points;
  record->section = held.count ? held.section : 0;
  memset(record->locks, 0, sizeof record->locks);
  int count = 0;
  if (holds_gil()) record->locks[count++] = (held_lock){0, GIL, true};
  for (int i = held.count - 1; i >= 0 && count < MAX_LOCKS; i--) record->locks[count++] = held.locks[i];
  memset(record->stack, 0, sizeof record->stack);
  controlled_frames(record->stack, MAX_FRAMES);
}

// NULL if there is no more room.
access_record* record_access(sched_thread* by, site_id site, uintptr_t address, memory_kind memory, bool is_read) {
  uint64_t slot = ((uint64_t)site * 2 + is_read) * 0x9E3779B97F4A7C15ULL >> 40;
  access_record* record = NULL;
  for (; !record && index_of[slot %= INDEX_SLOTS]; slot++) {
    access_record* other = &audit_accesses[index_of[slot] - 1];
    if (other->site == site && other->is_read == is_read) record = other;
  }
  if (!record) {
    audit_overflowed |= audit_access_count == MAX_ACCESSES;
    if (audit_access_count == MAX_ACCESSES) return NULL;
    record = &audit_accesses[audit_access_count++];
    index_of[slot] = audit_access_count;
    *record = (access_record){.site = site, .is_read = is_read};
    describe(record, by, address, memory);
  } else if (record->locks[0].mode && !holds_exclusive_lock() && !holds_gil() && !is_locked_in(record, READER)) {
    describe(record, by, address, memory);
  }
  record->count++;
  if (record->thread == by->record.number) {
    record->last_passes = record->last_points == by->record.points ? record->last_passes + 1 : 1;
    record->last_points = by->record.points;
  }
  return record;
}

void begin_records(void) {
  memset(index_of, 0, sizeof index_of);
  audit_access_count = held.count = 0;
}
