#include "tests/uffd/replay.h"

#include <algorithm>
#include <utility>

namespace memx::test {

using Presence = AccessOrder::Presence;

std::vector<PageRange> tensors_of(const std::vector<uint64_t>& sizes) {
  std::vector<PageRange> tensors;
  tensors.reserve(sizes.size());
  for (const uint64_t size : sizes) {
    tensors.push_back({tensors.empty() ? 0 : tensors.back().end(), divide_up(size, kPageSize)});
  }
  return tensors;
}

std::vector<Script> split_among(size_t threads, const std::vector<PageRange>& tensors) {
  std::vector<Script> scripts(threads);
  for (size_t thread = 0; thread < threads; ++thread) {
    for (const PageRange tensor : tensors) {
      const uint64_t first = tensor.count * thread / threads;
      const uint64_t end = divide_up(tensor.count * (thread + 1), threads);
      scripts[thread].push_back({tensor.first + first, end - first});
      scripts[thread].emplace_back();
    }
  }
  return scripts;
}

Replay::Replay(const SimulatedMachine& machine, const std::vector<PageRange>& tensors)
    : machine_(machine), tensors_(tensors), order_(tensors, tensors.back().end()) {
  for (uint32_t i = 0; i < divide_up(tensors.back().end(), kPagesPerFrame); ++i) {
    frames_.emplace_back(i);
  }
}

uint64_t Replay::pages_beyond_budget() const {
  return tensors_.back().end() - machine_.budget / kPageSize;
}

Time Replay::time() const {
  return Time(std::chrono::duration_cast<Duration>(std::chrono::duration<double>(now_)));
}

bool Replay::is_mapped(const Frame& frame) const {
  return frame.resident && !frame.parked && frame.ready_at <= now_;
}

Presence Replay::presence_of(const Frame& frame) {
  if (!frame.ahead) return frame.resident ? Presence::kResident : Presence::kMissing;
  return frame.parked ? Presence::kTripwire : Presence::kAhead;
}

Replay::Tally Replay::settle(const std::vector<Script>& scripts, int passes) {
  for (int pass = 1; pass < passes; ++pass) run(scripts);
  return run(scripts);
}

Replay::Tally Replay::run(const std::vector<Script>& scripts) {
  struct Place {
    size_t range = 0;
    uint64_t done = 0;
  };
  using Event = std::pair<double, size_t>;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events;
  std::vector<Place> places(scripts.size());
  trails_.resize(scripts.size());
  const auto start_all = [&] {
    // Threads leave a barrier in no particular order.
    for (size_t thread = 0; thread < scripts.size(); ++thread) {
      events.emplace(now_ + static_cast<double>((thread + loads_) * 37 % 101) * 1e-7, thread);
    }
  };
  const double start = now_;
  tally_ = {};
  size_t at_barrier = 0;
  for (start_all(); !events.empty();) {
    const auto [when, thread] = events.top();
    events.pop();
    now_ = when;
    Place& place = places[thread];
    if (place.range == scripts[thread].size()) continue;
    const PageRange range = scripts[thread][place.range];
    if (range.count == 0) {
      ++place.range;
      if (++at_barrier % scripts.size() == 0) start_all();
      continue;
    }
    const uint64_t page = range.first + place.done;
    const double resumes = is_mapped(frames_[page / kPagesPerFrame]) ? now_ : fault(thread, page);
    const uint64_t pages = std::min(range.end(), round_up(page + 1, kPagesPerFrame)) - page;
    place.done += pages;
    if (place.done == range.count) place = {place.range + 1};
    events.emplace(resumes + static_cast<double>(pages * kPageSize) / machine_.thread_rate, thread);
  }
  tally_.seconds = now_ - start;
  return tally_;
}

double Replay::fault(size_t thread, uint64_t page) {
  const auto index = static_cast<uint32_t>(page / kPagesPerFrame);
  Frame& frame = frames_[index];
  const PageRange tensor = *(std::ranges::upper_bound(tensors_, page, {}, &PageRange::first) - 1);
  const AccessOrder::Lesson lesson = order_.observe(
      trails_[thread], {static_cast<pid_t>(thread + 1), page, tensor, presence_of(frame), time()},
      [&](uint32_t other) {
        return is_mapped(frames_[other]) ? Time::max() : frames_[other].left_at;
      });
  if (lesson.rhythm) policy_.note(*lesson.rhythm);
  for (const uint32_t passed : lesson.passed) {
    if (frames_[passed].ahead) use(frames_[passed]);
  }
  divide();
  if (lesson.look_up && !frame.resident) {
    policy_.look_up(frame, lesson.look_up->count);
    if (!frame.kept()) return read(lesson.look_up->count);
  }
  if (!frame.resident) load(frame, false);
  frame.parked = false;
  use(frame);
  if (lesson.news) read_ahead(trails_[thread].team, index);
  while (KeepPolicy::Entry* entry = policy_.take_probe()) {
    auto& probed = static_cast<Frame&>(*entry);
    if (!is_mapped(probed)) continue;
    probed.left_at = time();
    probed.parked = true;
  }
  return std::max(now_, frame.ready_at);
}

void Replay::divide() {
  const size_t lanes = order_.all_lanes(time());
  most_lanes_ = std::max(most_lanes_, lanes);
  shares_ = divide_budget({.available = machine_.budget,
                           .readers = trails_.size(),
                           .lanes = lanes,
                           .most_lanes = most_lanes_,
                           .depth = depth_for(machine_.disk_rate, machine_.disk_latency),
                           .models = frames_.size() * kFrameSize});
  policy_.set_quotas(shares_.kept_frames, 0);
}

void Replay::read_ahead(uint32_t team, uint32_t from) {
  const size_t own = order_.lanes(team);
  const size_t depth = shares_.in_models.read_ahead * own / std::max(own, order_.all_lanes(time()));
  if (++faults_since_plan_ < depth / 16) return;
  faults_since_plan_ = 0;
  for (const uint32_t index : order_.meeting_places(team)) refile(frames_[index]);
  const auto presence_since = [&](uint32_t index, Time since) {
    const Frame& frame = frames_[index];
    return !frame.resident && frame.left_at >= since ? Presence::kResident : presence_of(frame);
  };
  for (const auto [index, as_tripwire] : order_.predict(team, from, depth, presence_since)) {
    Frame& frame = frames_[index];
    if (!frame.resident) {
      if (!load(frame, true)) return;
      frame.parked = as_tripwire;
    }
    frame.load_number = loads_;
    refile(frame);
  }
}

void Replay::use(Frame& frame) {
  policy_.touch(frame);
  frame.ahead = false;
  refile(frame);
}

double Replay::read(uint64_t pages) {
  tally_.pages_read += pages;
  disk_free_at_ =
      std::max(disk_free_at_, now_) + static_cast<double>(pages * kPageSize) / machine_.disk_rate;
  return std::max(disk_free_at_, now_ + machine_.disk_latency);
}

bool Replay::load(Frame& frame, bool ahead) {
  while (kept_.size() + passing_.size() + ahead_.size() >= machine_.budget / kFrameSize) {
    Frame* leaving = victim(ahead);
    if (leaving == nullptr) return false;
    if (is_mapped(*leaving)) leaving->left_at = time();
    leaving->resident = leaving->parked = leaving->ahead = false;
    policy_.forget(*leaving);
    refile(*leaving);
  }
  policy_.miss(frame);
  frame.resident = true;
  frame.ahead = ahead;
  frame.ready_at = read(kPagesPerFrame);
  frame.load_number = ++loads_;
  refile(frame);
  ++tally_.loads;
  tally_.demands += ahead ? 0 : 1;
  return true;
}

Replay::Frame* Replay::victim(bool for_read_ahead) {
  const uint64_t two_rounds = 2 * shares_.ring / kFrameSize;
  if (!ahead_.empty() && loads_ - ahead_.front()->load_number > two_rounds) return ahead_.front();
  if (passing_.size() * kFrameSize > shares_.behind) return passing_.front();
  if (for_read_ahead) return nullptr;
  if (!passing_.empty()) return passing_.front();
  return ahead_.empty() ? kept_.front() : ahead_.front();
}

void Replay::refile(Frame& frame) {
  std::list<Frame*>* before = std::exchange(frame.queue, nullptr);
  if (before != nullptr) before->erase(frame.position);
  if (!frame.resident) return;
  std::list<Frame*>& in_ring = frame.ahead ? ahead_ : passing_;
  frame.queue = frame.kept() ? &kept_ : &in_ring;
  const bool demoted = before == &kept_ && frame.queue == &passing_;
  frame.position = frame.queue->insert(demoted ? passing_.begin() : frame.queue->end(), &frame);
}

}  // namespace memx::test
