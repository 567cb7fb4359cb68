// Keeps the core's signals working, while controlled code sees the masks and handlers that it set.
#include "linux.h"

#include <string.h>

// For each signal that the core has taken: what would have happened without it.
static struct sigaction displaced[NSIG];
static bool is_taken[NSIG];
// Of the signals that must never be blocked, those that this thread believes it has blocked.
static THREAD_LOCAL sigset_t believed_blocked;

// A trap or a fault that is blocked kills the process.
static const int unblockable[] = {SIGTRAP, SIGSEGV};

void take_signal(int number, void (*handler)(int, siginfo_t*, void*), int flags) {
  struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
  sigaddset(&action.sa_mask, SAMPLE_SIGNAL);
  sigaction(number, &action, &displaced[number]);
  is_taken[number] = true;
}

void pass_signal_on(int number, siginfo_t* info, void* context) {
  struct sigaction* action = &displaced[number];
  bool is_sent = info->si_code <= 0;
  if (action->sa_handler == SIG_IGN && is_sent) return;
  if (action->sa_handler == SIG_DFL || action->sa_handler == SIG_IGN) {
    signal(number, SIG_DFL);
    raise(number);
  } else if (action->sa_flags & SA_SIGINFO) {
    action->sa_sigaction(number, info, context);
  } else {
    action->sa_handler(number);
  }
}

HOOK(int, sigaction, int number, const struct sigaction* action, struct sigaction* old) {
  if (number <= 0 || number >= NSIG || !is_taken[number]) return real_sigaction(number, action, old);
  struct sigaction before = displaced[number];
  if (action) displaced[number] = *action;
  if (old) *old = before;
  return 0;
}

HOOK(sighandler_t, signal, int number, sighandler_t handler) {
  if (number <= 0 || number >= NSIG || !is_taken[number]) return real_signal(number, handler);
  sighandler_t before = displaced[number].sa_handler;
  displaced[number] = (struct sigaction){.sa_handler = handler};
  return before;
}

static int change_mask(int how, const sigset_t* set, sigset_t* old, int (*real)(int, const sigset_t*, sigset_t*)) {
  sigset_t allowed, before = believed_blocked;
  if (set) allowed = *set;
  for (size_t i = 0; set && i < sizeof unblockable / sizeof *unblockable; i++) {
    int number = unblockable[i];
    bool is_named = sigismember(set, number);
    if (is_named && how != SIG_UNBLOCK) {
      sigaddset(&believed_blocked, number);
      sigdelset(&allowed, number);
    } else if (is_named || how == SIG_SETMASK) {
      sigdelset(&believed_blocked, number);
    }
  }
  int status = real(how, set ? &allowed : NULL, old);
  if (status) believed_blocked = before;
  if (old && !status) sigorset(old, old, &before);
  return status;
}

HOOK(int, pthread_sigmask, int how, const sigset_t* set, sigset_t* old) {
  return change_mask(how, set, old, real_pthread_sigmask);
}
HOOK(int, sigprocmask, int how, const sigset_t* set, sigset_t* old) {
  return change_mask(how, set, old, real_sigprocmask);
}

const hook_row signal_hooks[] = {ROW(sigaction), ROW(signal), ROW(pthread_sigmask), ROW(sigprocmask), {0}};
