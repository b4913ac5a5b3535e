#include "tools/memx-run/supervisor.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "capsule/printable.h"
#include "core/log.h"
#include "core/units.h"
#include "tools/memx-run/arguments.h"

namespace memx::launcher {
namespace {

bool is_for_child(const siginfo_t& signal, pid_t child) {
  // Sent by a process. The child's own were meant for its parent or for the whole group.
  if (signal.si_code <= SI_USER) return signal.si_pid != child;
  if (signal.si_signo == SIGCHLD) return false;
  if (::getpgid(child) != ::getpgrp()) return true;
  // An alarm that was set before exec, and a hang-up, which only a session's leader gets. The
  // terminal's other signals go to the whole group, and so have reached the child.
  const bool leads = ::getsid(0) == ::getpid();
  return signal.si_signo == SIGALRM ||
         (leads && (signal.si_signo == SIGHUP || signal.si_signo == SIGCONT));
}

void take_default_action(int number) {
  sigset_t only;
  ::sigemptyset(&only);
  ::sigaddset(&only, number);
  std::signal(number, SIG_DFL);
  std::raise(number);
  ::sigprocmask(SIG_UNBLOCK, &only, nullptr);
  ::sigprocmask(SIG_BLOCK, &only, nullptr);
}

}  // namespace

void become(const std::vector<std::string>& command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  ::execvp(words.front(), words.data());
  const int error = errno;
  log(LogLevel::kError,
      system_failure(error, fmt::format("cannot run {}", printable(command.front()))).message());
  std::_Exit(error == ENOENT ? kNotFound : kCannotRun);
}

Result<Ending> supervise(const std::vector<std::string>& command) {
  sigset_t all, mask_before;
  ::sigfillset(&all);
  ::sigprocmask(SIG_BLOCK, &all, &mask_before);
  // If it were ignored, the child would leave no status.
  const auto action_before = std::signal(SIGCHLD, SIG_DFL);
  const auto start = std::chrono::steady_clock::now();
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) return system_failure(errno, "cannot start the command");
  if (child == 0) {
    // SIGKILL cannot be passed on.
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) std::_Exit(kOwnFailure);
    std::signal(SIGCHLD, action_before);
    ::sigprocmask(SIG_SETMASK, &mask_before, nullptr);
    become(command);
  }

  bool was_asked_to_stop = false;
  for (;;) {
    siginfo_t signal{};
    if (::sigwaitinfo(&all, &signal) < 0) continue;
    if (is_for_child(signal, child)) ::kill(child, signal.si_signo);
    was_asked_to_stop |= signal.si_signo == SIGTSTP;
    int status = 0;
    rusage usage{};
    if (::wait4(child, &status, WNOHANG | WUNTRACED, &usage) != child) continue;
    if (!WIFSTOPPED(status)) {
      return Ending{status, static_cast<uint64_t>(usage.ru_maxrss) * kKiB,
                    std::chrono::steady_clock::now() - start};
    }
    // The shell watches this process to learn that its job has stopped. Whoever sends SIGSTOP to
    // the child alone will continue it alone, but a child may also answer ^Z with that signal.
    if (WSTOPSIG(status) != SIGSTOP || was_asked_to_stop) take_default_action(WSTOPSIG(status));
    was_asked_to_stop = false;
  }
}

void end_like(const Ending& ending) {
  if (WIFEXITED(ending.status)) std::_Exit(WEXITSTATUS(ending.status));
  // The child's core dump is not to be replaced by one of this process.
  ::prctl(PR_SET_DUMPABLE, 0);
  take_default_action(WTERMSIG(ending.status));
  // A container's first process cannot be ended in that way.
  constexpr int kBySignal = 128;
  std::_Exit(kBySignal + WTERMSIG(ending.status));
}

}  // namespace memx::launcher
