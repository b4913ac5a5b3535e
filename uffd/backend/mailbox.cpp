#include "uffd/backend/mailbox.h"

#include <thread>

#include "core/sys/futex.h"
#include "core/sys/segv.h"
#include "core/sys/thread.h"

namespace memx {

Status Mailbox::open() {
  MEMX_ASSIGN(bell_, sys::Doorbell::create());
  process_ = sys::process_id();
  open_ = true;
  // For the letters that came before.
  bell_->ring();
  knocked_ = 1;
  sys::wake_sleepers(knocked_);
  return {};
}

void Mailbox::ring() {
  if (open_) return bell_->ring();
  knocked_ = 1;
  sys::wake_sleepers(knocked_);
}

bool Mailbox::post_and_wait(std::byte* address) {
  if (process_ != sys::process_id()) return false;
  for (size_t index = 0; index < letters_.size(); ++index) {
    Letter& letter = letters_[index];
    uint32_t word = letter.word;
    if (word % kStates != kFree || !letter.word.compare_exchange_strong(word, word + kFilling)) {
      continue;
    }
    for (size_t used = used_; used <= index && !used_.compare_exchange_weak(used, index + 1);) {
    }
    letter.address = address;
    letter.thread = sys::thread_id();
    letter.word = word + kPosted;
    ring();
    for (uint32_t seen = letter.word; with_state(seen, kFree) == word && process_ != 0;
         seen = letter.word) {
      if (seen % kStates == kRefused) {
        letter.word = freed(word);
        sys::raise_bus_error(address);
        break;
      }
      sys::sleep_while_equal(letter.word, seen);
    }
    return true;
  }
  // More threads are waiting than there are letters.
  std::this_thread::yield();
  return true;
}

size_t Mailbox::take(std::span<sys::Fault> faults) {
  size_t count = 0;
  for (size_t index = 0; index < used_ && count < faults.size(); ++index) {
    Letter& letter = letters_[index];
    uint32_t word = letter.word;
    if (word % kStates != kPosted) continue;
    faults[count] = {letter.address, letter.thread, false};
    if (letter.word.compare_exchange_strong(word, with_state(word, kTaken))) ++count;
  }
  return count;
}

// A letter that is not yet taken gets its answer later.
template <class Answer>
void Mailbox::for_each_waiting(Bytes range, Answer answer) {
  for (Letter& letter : std::span(letters_).first(used_)) {
    const uint32_t word = letter.word;
    const std::byte* address = letter.address;
    if (word % kStates == kTaken && address >= range.data() &&
        address < range.data() + range.size()) {
      answer(letter, word);
    }
  }
}

void Mailbox::wake(Bytes range) {
  for_each_waiting(range, [](Letter& letter, uint32_t word) {
    if (letter.word.compare_exchange_strong(word, freed(word))) sys::wake_sleepers(letter.word);
  });
}

void Mailbox::refuse(Bytes range, pid_t thread) {
  for_each_waiting(range, [thread](Letter& letter, uint32_t word) {
    if (letter.thread == thread &&
        letter.word.compare_exchange_strong(word, with_state(word, kRefused))) {
      sys::wake_sleepers(letter.word);
    }
  });
}

void Mailbox::reset_in_child() {
  for (Letter& letter : std::span(letters_).first(used_)) letter.word = freed(letter.word);
  process_ = sys::process_id();
  open_ = false;
  bell_.reset();
  knocked_ = 0;
}

void Mailbox::close() {
  process_ = 0;
  for (Letter& letter : letters_) {
    letter.word = freed(letter.word);
    sys::wake_sleepers(letter.word);
  }
}

void Mailbox::await_first() {
  while (knocked_ == 0) sys::sleep_while_equal(knocked_, 0);
}

}  // namespace memx
