// Runs a scenario once to learn its calls, and then once for each of them, each time in a child.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "tests/faults/injector.h"

namespace memx::test {

/// Each case has an empty working folder of its own.
struct Scenario {
  using Hook = std::function<void(const std::string& folder)>;

  /// In the child, with the fault.
  std::function<void()> run;
  /// In the test's own process, before the child and after it, however it ended.
  Hook prepare = {};
  Hook inspect = {};
  bool uses_pager = true;
};

/// The test program itself never starts memx.
class Faults : public testing::Test {
 protected:
  void SetUp() override;

  /// Fails each call, once and from then on. The scenario must get through a single failure. A
  /// lasting one may end it by SIGBUS or abort(), after a message that names the cause.
  static void fail_each_call(const Scenario& scenario);

  /// Runs `action` before each system call instead. The scenario may end by `signal`.
  static void interrupt_each_call(const Scenario& scenario, const std::function<void()>& action,
                                  int signal);

  struct Ending {
    /// The exit code, or minus the signal.
    int outcome;
    std::string log;
  };
  static Ending run_with(const Scenario& scenario, const Fault& fault, const char* backend);
};

}  // namespace memx::test
