#include "tools/memx-top/terminal.h"

#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>

// Its macros have names such as move and erase.
#define NCURSES_NOMACROS
#include <curses.h>

namespace memx::top {
namespace {

constexpr std::array kEndingSignals = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE,
                                       SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU, SIGABRT,
                                       SIGBUS,  SIGFPE,  SIGILL,  SIGSEGV};

/// What a signal handler needs, since it may not call ncurses.
struct {
  termios modes;
  std::array<char, 512> farewell;
  size_t farewell_size;
} saved;

void restore_and_die(int signal) {
  // In the background the terminal has been restored already, and belongs to someone else.
  const pid_t owner = ::tcgetpgrp(STDOUT_FILENO);
  if (owner < 0 || owner == ::getpgrp()) {
    [[maybe_unused]] const ssize_t written =
        ::write(STDOUT_FILENO, saved.farewell.data(), saved.farewell_size);
    ::tcsetattr(STDOUT_FILENO, TCSANOW, &saved.modes);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void replace_handlers(void (*expected)(int), void (*handler)(int)) {
  for (const int signal : kEndingSignals) {
    // A signal that is ignored, as under nohup, stays so.
    struct sigaction now{};
    ::sigaction(signal, nullptr, &now);
    if (now.sa_handler == expected) std::signal(signal, handler);
  }
}

void prepare_farewell() {
  std::string all;
  // Plain text, a visible cursor, ordinary arrow keys, and the screen from before.
  for (const char* name : {"sgr0", "op", "cnorm", "rmkx", "rmcup"}) {
    const char* found = ::tigetstr(name);
    const std::string_view sequence = found != nullptr ? found : "";
    // Padding, as in "$<2>", is a delay and no text.
    all += sequence.substr(0, sequence.find("$<"));
  }
  saved.farewell_size = all.copy(saved.farewell.data(), saved.farewell.size());
}

struct Look {
  Style style;
  attr_t colored;
  short foreground;
  short background;
  attr_t uncolored;
};

constexpr short kDefault = -1;
constexpr Look kLooks[] = {
    {Style::kPlain, A_NORMAL, kDefault, kDefault, A_NORMAL},
    {Style::kFaint, A_DIM, kDefault, kDefault, A_DIM},
    {Style::kStrong, A_BOLD, kDefault, kDefault, A_BOLD},
    {Style::kLabel, A_NORMAL, COLOR_CYAN, kDefault, A_NORMAL},
    {Style::kHeading, A_NORMAL, COLOR_BLACK, COLOR_CYAN, A_REVERSE},
    {Style::kSortedBy, A_NORMAL, COLOR_BLACK, COLOR_GREEN, A_REVERSE | A_BOLD},
    {Style::kGood, A_NORMAL, COLOR_GREEN, kDefault, A_NORMAL},
    {Style::kWarning, A_BOLD, COLOR_YELLOW, kDefault, A_BOLD},
    {Style::kBad, A_BOLD, COLOR_RED, kDefault, A_BOLD},
    {Style::kPinned, A_NORMAL, COLOR_MAGENTA, kDefault, A_NORMAL},
    {Style::kResident, A_NORMAL, COLOR_GREEN, kDefault, A_NORMAL},
    {Style::kPool, A_NORMAL, COLOR_YELLOW, kDefault, A_NORMAL},
    {Style::kDisk, A_NORMAL, COLOR_BLUE, kDefault, A_NORMAL},
};

short pair_of(Style style) { return static_cast<short>(style); }

bool start_colors() {
  const char* refusal = std::getenv("NO_COLOR");
  if ((refusal != nullptr && *refusal != '\0') || !::has_colors()) return false;
  if (::start_color() != OK || ::use_default_colors() != OK) return false;
  for (const Look& look : kLooks) {
    if (look.style != Style::kPlain) {
      ::init_pair(pair_of(look.style), look.foreground, look.background);
    }
  }
  return true;
}

Key key_for(int code) {
  constexpr int kEscape = 27;
  constexpr std::pair<int, Key> kKeys[] = {{'q', Key::kQuit},
                                           {KEY_F(10), Key::kQuit},
                                           {KEY_UP, Key::kUp},
                                           {'k', Key::kUp},
                                           {KEY_DOWN, Key::kDown},
                                           {'j', Key::kDown},
                                           {KEY_PPAGE, Key::kPageUp},
                                           {KEY_NPAGE, Key::kPageDown},
                                           {KEY_HOME, Key::kFirst},
                                           {KEY_END, Key::kLast},
                                           {'\n', Key::kEnter},
                                           {KEY_ENTER, Key::kEnter},
                                           {kEscape, Key::kBack},
                                           {KEY_BACKSPACE, Key::kBack},
                                           {KEY_RIGHT, Key::kNextSort},
                                           {'s', Key::kNextSort},
                                           {KEY_LEFT, Key::kPreviousSort},
                                           {'r', Key::kReverse},
                                           {'?', Key::kHelp},
                                           {'h', Key::kHelp},
                                           {KEY_F(1), Key::kHelp}};
  const auto* found = std::ranges::find(kKeys, code, &std::pair<int, Key>::first);
  return found == std::end(kKeys) ? Key::kNone : found->second;
}

}  // namespace

std::unique_ptr<Terminal> Terminal::open() {
  if (::isatty(STDIN_FILENO) == 0 || ::tcgetattr(STDOUT_FILENO, &saved.modes) != 0) return nullptr;
  // Before ncurses starts, which then leaves these signals alone. It handles SIGTSTP and SIGWINCH.
  replace_handlers(SIG_DFL, restore_and_die);
  SCREEN* const session = ::newterm(nullptr, stdout, stdin);
  if (session == nullptr) return nullptr;
  std::unique_ptr<Terminal> terminal(new Terminal(session, start_colors()));
  if (::tigetstr("cup") == nullptr) return nullptr;
  prepare_farewell();
  ::cbreak();
  ::noecho();
  ::curs_set(0);
  ::keypad(stdscr, true);
  ::nodelay(stdscr, true);
  ::set_escdelay(50);
  return terminal;
}

Terminal::~Terminal() {
  ::endwin();
  replace_handlers(restore_and_die, SIG_DFL);
  ::delscreen(session_);
}

Size Terminal::size() const { return {COLS, LINES}; }

void Terminal::show(const Lines& lines) const {
  ::erase();
  for (int row = 0; const Line& line : lines) {
    ::move(row++, 0);
    for (const Span& span : line.spans()) {
      const Look& look = *std::ranges::find(kLooks, span.style, &Look::style);
      ::attr_set(colored_ ? look.colored : look.uncolored,
                 colored_ ? pair_of(span.style) : short{0}, nullptr);
      ::addstr(span.text.c_str());
    }
  }
  ::refresh();
}

Key Terminal::wait_for_key(std::chrono::milliseconds patience) const {
  int code = ::getch();
  if (code == ERR) {
    pollfd input{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
    ::poll(&input, 1, static_cast<int>(std::max<int64_t>(patience.count(), 0)));
    if ((input.revents & (POLLHUP | POLLERR | POLLNVAL)) != 0) return Key::kQuit;
    code = ::getch();
  }
  return key_for(code);
}

}  // namespace memx::top
