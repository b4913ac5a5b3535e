#include <CLI/CLI.hpp>
#include <clocale>
#include <cstdio>
#include <thread>

#include "capsule/printable.h"
#include "core/text.h"
#include "tools/memx-top/formats.h"
#include "tools/memx-top/sampler.h"
#include "tools/memx-top/screen.h"
#include "tools/memx-top/terminal.h"

namespace memx::top {
namespace {

using std::chrono::milliseconds;

enum ExitCode { kSuccess = 0, kFailure = 1, kUsage = 2 };

struct Options {
  bool once = false;
  bool json = false;
  bool prometheus = false;
  double interval_seconds = 1;
  std::vector<int> pids;

  milliseconds interval() const { return milliseconds(std::lround(interval_seconds * 1000)); }
};

void complain(std::string_view message) {
  std::fprintf(stderr, "memx-top: %s\n", printable(message).c_str());
}

Status watch_live(const Terminal& terminal, Sampler& sampler, milliseconds interval) {
  MEMX_ASSIGN(Sample sample, sampler.take());
  View view;
  // The second sample brings the first rates, so it comes early.
  Clock::time_point due = Clock::now() + std::min(interval, milliseconds(500));
  for (Key key = Key::kNone; key != Key::kQuit;) {
    // A key means the rows that were on the screen, which the next sample may reorder.
    view = after_key(view, key, sample, terminal.size());
    if (Clock::now() >= due) {
      MEMX_ASSIGN(sample, sampler.take(sample));
      due = Clock::now() + interval;
      view = after_key(view, Key::kNone, sample, terminal.size());
    }
    terminal.show(lay_out(sample, view, terminal.size()));
    key = terminal.wait_for_key(std::chrono::ceil<milliseconds>(due - Clock::now()));
  }
  return {};
}

/// A sample with rates, for all that were there at the start and still publish.
Result<Sample> measure(Sampler& sampler, milliseconds interval) {
  MEMX_ASSIGN(Sample first, sampler.take());
  if (first.processes.empty()) return first;
  const auto is_awaited = [](const Process& process) {
    return process.state == Process::State::kLive && !process.rates && !process.history.empty();
  };
  const Clock::time_point deadline = Clock::now() + interval + std::chrono::seconds(5);
  for (milliseconds pause = interval;; pause = milliseconds(100)) {
    std::this_thread::sleep_for(pause);
    MEMX_ASSIGN(Sample sample, sampler.take(first));
    if (std::ranges::none_of(sample.processes, is_awaited) || Clock::now() > deadline)
      return sample;
  }
}

std::string to_text(const Sample& sample) {
  const char* columns = std::getenv("COLUMNS");
  const uint64_t width = text::number(columns != nullptr ? columns : "").value_or(80);
  std::string all;
  for (const Line& line :
       lay_out_in_full(sample, static_cast<int>(std::clamp<uint64_t>(width, 40, 1000)))) {
    all += line.text() + "\n";
  }
  return all;
}

Status print_once(Sampler& sampler, const Options& options) {
  MEMX_ASSIGN(const Sample sample,
              options.prometheus ? sampler.take() : measure(sampler, options.interval()));
  std::string output;
  if (options.prometheus) {
    output = to_prometheus(sample);
    for (const Skipped& skipped : sample.skipped) complain(skipped.note());
  } else {
    output = options.json ? to_json(sample) : to_text(sample);
  }
  if (std::fputs(output.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    return system_failure(errno, "cannot write to standard output");
  }
  for (const int pid : options.pids) {
    if (std::ranges::count(sample.processes, pid, &Process::pid) == 0) {
      return fail(ESRCH, "no figures from process {}: it has to use memx and be yours to inspect",
                  pid);
    }
  }
  return {};
}

Status show(const Options& options) {
  Sampler sampler(options.pids);
  if (!options.once && !options.json && !options.prometheus) {
    if (const auto terminal = Terminal::open()) {
      return watch_live(*terminal, sampler, options.interval());
    }
  }
  return print_once(sampler, options);
}

int run(int argc, char** argv) {
  Options options;
  CLI::App app("Shows every process that uses memx, and says why it is slow.", "memx-top");
  app.set_version_flag("--version", "memx-top " MEMX_VERSION);
  app.add_flag("--once", options.once, "Print once and end, as in a pipe");
  CLI::Option* json = app.add_flag("--json", options.json, "Print once, as JSON");
  app.add_flag("--prometheus", options.prometheus, "Print once, in Prometheus's text format")
      ->excludes(json);
  app.add_option("-i,--interval", options.interval_seconds, "Time between samples; 1 by default")
      ->type_name("SECONDS");
  app.add_option("-p,--pid", options.pids, "Show only these processes")
      ->type_name("PID")
      ->delimiter(',');
  app.footer(
      "Examples:\n"
      "  memx-top                  live; press ? for the keys\n"
      "  memx-top --once -i 10     averages over ten seconds\n"
      "  memx-top --json | jq -r '.processes[].diagnosis'");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    complain(fmt::format("{}; see --help", error.what()));
    return kUsage;
  }
  if (!(options.interval_seconds >= 0.1 && options.interval_seconds <= 3600)) {
    complain("--interval is in seconds, from 0.1 to 3600");
    return kUsage;
  }
  const Status status = show(options);
  if (!status.ok()) complain(status.message());
  return status.ok() ? kSuccess : kFailure;
}

}  // namespace
}  // namespace memx::top

int main(int argc, char** argv) {
  // Only the character set: numbers look the same everywhere.
  std::setlocale(LC_CTYPE, "");
  return memx::top::run(argc, argv);
}
