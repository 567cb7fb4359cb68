// Correct programs, each of which waits, starts or ends in a way that a scheduler could get wrong.
#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <ctime>
#include <future>
#include <mutex>
#include <thread>

#include "model.h"

using namespace std::chrono_literals;

// The workers never wait, so only their work can make the main thread's time pass.
PROGRAM(loops_until_stopped) {
  Handle session = new_session(environment);
  std::atomic<bool> stops = false;
  auto work = [&] {
    while (!stops) ask(session, 1);
  };
  std::thread first(work), second(work);
  std::this_thread::sleep_for(40ms);
  stops = true;
  first.join();
  second.join();
}

PROGRAM(starts_together) {
  Handle session = new_session(environment);
  pthread_barrier_t barrier;
  pthread_barrier_init(&barrier, nullptr, 2);
  std::atomic<int> ready = 0;
  std::timed_mutex mutex;
  auto work = [&] {
    pthread_barrier_wait(&barrier);
    for (ready++; ready < 2;) std::this_thread::yield();
    while (!mutex.try_lock_for(1ms)) continue;
    ask(session, 1);
    mutex.unlock();
  };
  std::thread other(work);
  work();
  other.join();
  pthread_barrier_destroy(&barrier);
}

// It fails if its Run takes long, as a test with a deadline does.
PROGRAM(has_a_deadline) {
  auto answer = std::async(std::launch::async, doubled, new_session(environment), 1);
  if (answer.wait_for(10s) == std::future_status::timeout) exit(1);
}

PROGRAM(serves_a_socket) {
  Handle session = new_session(environment);
  int ends[2];
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
  std::thread server([&] {
    for (float x; read(ends[0], &x, sizeof x) > 0 && (x = doubled(session, x)) && write(ends[0], &x, sizeof x) > 0;) continue;
  });
  float x = 2;
  wrong_answers += write(ends[1], &x, sizeof x) < 0 || read(ends[1], &x, sizeof x) < 0 || x != 4;
  close(ends[1]);
  server.join();
}

// A fork would not own this lock.
PROGRAM(starts_under_a_lock) {
  Handle session = new_session(environment);
  std::mutex gate;
  gate.lock();
  std::thread worker([&] {
    std::lock_guard passing(gate);
    ask(session, 1);
  });
  ask(session, 2);
  gate.unlock();
  worker.join();
}

// A second fork would not find the file. Neither would a second copy of the program.
PROGRAM(uses_up_a_file) {
  Handle session = new_session(environment);
  wrong_answers += close(open("busy", O_CREAT | O_EXCL, 0600)) != 0;
  std::thread(ask, session, 1).join();
  wrong_answers += unlink("busy") != 0;
}

PROGRAM(runs_only_once) {
  std::thread(ask, new_session(environment), 1).join();
  wrong_answers += close(open("done", O_CREAT | O_EXCL, 0600)) != 0;
}

PROGRAM(leaves_main_early) {
  std::thread(ask, new_session(environment), 1).detach();
  pthread_exit(nullptr);
}

// Each run adds the id of its daemon to a file.
PROGRAM(leaves_a_daemon) {
  std::thread(ask, new_session(environment), 1).join();
  pid_t daemon = fork();
  while (!daemon) setsid(), pause();
  while (getsid(daemon) != daemon) sched_yield();
  FILE* daemons = fopen("daemons", "a");
  fprintf(daemons, "%d\n", daemon);
  fclose(daemons);
}

PROGRAM(has_one_thread) { ask(new_session(environment), 1); }

PROGRAM(always_exits_with_7) {
  std::thread(ask, new_session(environment), 1).join();
  exit(7);
}
