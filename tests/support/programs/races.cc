// Programs with a race that plain runs seldom show. Each has a corrected twin.
#include <chrono>
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>

#include "model.h"

using namespace std::chrono_literals;

static void in_two_threads(std::function<void(int)> work) {
  std::thread first(work, 10), second(work, 20);
  first.join();
  second.join();
}

// The answer is read from a shared buffer after its lock is let go.
PROGRAM(late_read) {
  Handle session = new_session(environment);
  std::mutex mutex;
  Row in, out;
  Handle input = tensor_of(in), output = tensor_of(out);
  in_two_threads([&](int x) {
    std::unique_lock lock(mutex);
    in.fill(x);
    run(session, input, output);
    if (!is_fixed) lock.unlock();
    wrong_answers += out[0] != 2 * x;
  });
}

// A request counts itself too late for the swap to wait for it.
PROGRAM(swap) {
  std::atomic<Handle> current = new_session(environment);
  std::atomic<int> requests = 0;
  std::thread admin([&] {
    std::this_thread::sleep_for(5ms);
    Handle old = current.exchange(new_session(environment));
    while (requests) std::this_thread::sleep_for(1ms);
    call(RELEASE_SESSION, old);
  });
  in_two_threads([&](int x) {
    requests += is_fixed;
    Handle session = current;
    requests += !is_fixed;
    ask(session, x);
    requests--;
  });
  admin.join();
}

// Two threads may both load the model, and the second then releases the session of the first. It takes two preemptions.
PROGRAM(double_load) {
  std::atomic<Handle> session = nullptr;
  std::mutex mutex;
  in_two_threads([&](int x) {
    std::this_thread::sleep_for(x * 4ms);
    std::unique_lock lock(mutex, std::defer_lock);
    if (is_fixed) lock.lock();
    if (!session) call(RELEASE_SESSION, session.exchange(new_session(environment)));
    if (is_fixed) lock.unlock();
    ask(session, x);
  });
}

// No call lies between the read and the write of this counter, which is on the main thread's stack.
PROGRAM(lost_count) {
  Handle session = new_session(environment);
  std::atomic<int> served = 0;
  in_two_threads([&](int x) {
    ask(session, x);
    is_fixed ? served++ : served = served + 1;
  });
  wrong_answers += served != 2;
}

PROGRAM(lock_order) {
  Handle session = new_session(environment);
  std::mutex cache, statistics;
  in_two_threads([&](int x) {
    ask(session, x);
    bool is_reversed = x == 20 && !is_fixed;
    std::lock_guard outer(is_reversed ? statistics : cache), inner(is_reversed ? cache : statistics);
  });
}

// A request that times out releases its session, though its Run may go on.
PROGRAM(gives_up) {
  Handle session = new_session(environment);
  auto answer = std::async(std::launch::async, doubled, session, 1);
  if (answer.wait_for(5s) == std::future_status::timeout && is_fixed) answer.wait();
  call(RELEASE_SESSION, session);
}

// The pointer is checked, and then used after another thread has cleared it.
PROGRAM(cleared) {
  Handle session = new_session(environment);
  static int setting = 1;
  std::atomic<int*> shared = &setting;
  in_two_threads([&](int x) {
    ask(session, x);
    if (x == 20) return (void)(shared = nullptr);
    if (int* seen = shared) wrong_answers += *(is_fixed ? seen : shared.load()) != 1;
  });
}

PROGRAM(async_input) {
  Handle session = new_session(environment, 2);
  Row in{}, out;
  Handle input = tensor_of(in), output = tensor_of(out);
  std::promise<void> done;
  void (*callback)(std::promise<void>*) = [](std::promise<void>* promise) { promise->set_value(); };
  call(RUN_ASYNC, session, nullptr, &INPUT, &input, size_t{1}, &OUTPUT, size_t{1}, &output, callback, &done);
  if (!is_fixed) call(RELEASE_VALUE, input);
  done.get_future().wait();
  if (is_fixed) call(RELEASE_VALUE, input);
  call(RELEASE_SESSION, session);
}

int main(int count, char** arguments) {
  is_fixed = count > 2 && arguments[2] == std::string("fixed");
  environment = new_environment();
  programs.at(arguments[1])();
  return wrong_answers != 0;
}
