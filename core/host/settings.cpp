#include "core/host/settings.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/host/memory_facts.h"
#include "core/text.h"
#include "core/units.h"

namespace memx {
namespace {

using Wide = __uint128_t;

constexpr unsigned kMostThreads = 1024;

std::optional<uint64_t> unit_size(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t rank = std::string_view("kmgt").find(unit.front());
  const std::string_view rest = unit.substr(1);
  const bool binary = rest.empty() || rest == "i" || rest == "ib";
  if (rank == std::string_view::npos || (!binary && rest != "b")) return std::nullopt;
  uint64_t size = 1;
  for (size_t i = 0; i <= rank; ++i) size *= binary ? 1024 : 1000;
  return size;
}

/// `factor` times 0.`digits`, rounded down, exactly and for any number of digits.
Wide times_fraction(uint64_t factor, std::string_view digits) {
  Wide product = 0;
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
    product = (product + Wide{factor} * (*digit - '0')) / 10;
  }
  return product;
}

/// Failures say only what is wrong; the caller names the text.
Result<uint64_t> size_from(std::string_view written, uint64_t whole) {
  const auto refuse = [](std::string_view reason) {
    return fail(EINVAL, "{}; write a size such as 512MiB, 8G, 1.5GB, 50% or a number of bytes",
                reason);
  };
  const std::string lower = text::lower_case(text::trim(written));
  std::string_view rest = lower;
  const auto take_digits = [&rest] {
    const std::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789"));
    rest.remove_prefix(digits.size());
    return digits;
  };
  const std::string_view integer_digits = take_digits();
  std::string_view fraction;
  if (rest.starts_with('.')) {
    rest.remove_prefix(1);
    fraction = take_digits();
  }
  if (integer_digits.empty() && fraction.empty()) {
    return refuse(lower.starts_with('-') ? "is negative" : "is not a size");
  }
  const std::string_view unit = text::trim(rest);
  const bool percent = unit == "%";
  const std::optional<uint64_t> factor = percent ? whole : unit_size(unit);
  if (!factor) return refuse("has an unknown unit");
  const std::optional<uint64_t> integer = integer_digits.empty() ? 0 : text::number(integer_digits);
  if (!integer) return refuse("is too large");

  const bool fractional = fraction.find_first_not_of('0') != std::string_view::npos;
  if (percent && Wide{*integer} + (fractional ? 1 : 0) > 100) return refuse("is over 100%");
  if (!percent && factor == 1 && fractional) return refuse("is not a whole number of bytes");
  const Wide size =
      (Wide{*integer} * *factor + times_fraction(*factor, fraction)) / (percent ? 100 : 1);
  if (size > std::numeric_limits<uint64_t>::max()) return refuse("is too large");
  return static_cast<uint64_t>(size);
}

Status set_budget(Settings& settings, std::string_view value) {
  if (value.empty()) {
    settings.budget.reset();
    return {};
  }
  MemoryFacts facts;
  if (value.ends_with('%')) {
    MEMX_ASSIGN(facts, MemoryProbe().read());
  }
  MEMX_ASSIGN(settings.budget, size_from(value, facts.limit));
  return {};
}

Status set_spill_dir(Settings& settings, std::string_view value) {
  settings.spill_dir = value;
  return {};
}

Status set_threads(Settings& settings, std::string_view value) {
  const std::optional<uint64_t> count = value.empty() ? 0 : text::number(value);
  if (!count || *count > kMostThreads) {
    return fail(EINVAL, "must be auto or a number from 1 to {}", kMostThreads);
  }
  settings.threads = static_cast<unsigned>(*count);
  return {};
}

template <class T>
Status choose(T& field, T by_default, std::string_view value,
              std::initializer_list<std::pair<std::string_view, T>> choices) {
  if (value.empty()) {
    field = by_default;
    return {};
  }
  std::string accepted = "auto";
  for (const auto& [word, choice] : choices) {
    if (word == text::lower_case(value)) {
      field = choice;
      return {};
    }
    accepted += fmt::format(", {}", word);
  }
  return fail(EINVAL, "must be one of {}", accepted);
}

Status set_faults(Settings& settings, std::string_view value) {
  using enum Settings::Faults;
  return choose(settings.faults, Settings().faults, value,
                {{"uffd", kUserfault},
                 {"uffd-move", kMove},
                 {"uffd-copy", kCopy},
                 {"signal", kSignal},
                 {"signal-copy", kSignalCopy}});
}

Status set_io(Settings& settings, std::string_view value) {
  using enum Settings::Io;
  return choose(settings.io, Settings().io, value, {{"uring", kUring}, {"pread", kPread}});
}

Status set_log(Settings& settings, std::string_view value) {
  using enum LogLevel;
  return choose(settings.log, Settings().log, value,
                {{"off", kOff}, {"error", kError}, {"warning", kWarning}, {"info", kInfo}});
}

Status set_guard(Settings& settings, std::string_view value) {
  return choose(settings.guard, Settings().guard, value, {{"on", true}, {"off", false}});
}

Status set_share(Settings& settings, std::string_view value) {
  return choose(settings.share, Settings().share, value, {{"on", true}, {"off", false}});
}

struct Field {
  std::string_view name;
  const char* variable;
  /// Gets a trimmed value, which is empty for the default.
  Status (*set)(Settings&, std::string_view);
};

constexpr Field kFields[] = {
    {"budget", "MEMX_BUDGET", set_budget},    {"spill_dir", "MEMX_SPILL_DIR", set_spill_dir},
    {"faults", "MEMX_FAULTS", set_faults},    {"io", "MEMX_IO", set_io},
    {"threads", "MEMX_THREADS", set_threads}, {"log", "MEMX_LOG", set_log},
    {"guard", "MEMX_GUARD", set_guard},       {"share", "MEMX_SHARE", set_share},
};

Status assign(Settings& settings, const Field& field, std::string_view label,
              std::string_view value) {
  value = text::trim(value);
  return field.set(settings, text::lower_case(value) == "auto" ? "" : value)
      .in(fmt::format("{}=\"{}\"", label, value));
}

}  // namespace

Result<uint64_t> parse_size(std::string_view text, uint64_t whole) {
  Result<uint64_t> size = size_from(text, whole);
  if (size.ok()) return size;
  return size.status().in(fmt::format("\"{}\"", text::trim(text)));
}

Status Settings::set(std::string_view name, std::string_view value) {
  std::string names;
  for (const Field& field : kFields) {
    if (field.name == name) return assign(*this, field, name, value);
    names += fmt::format("{}{}", names.empty() ? "" : ", ", field.name);
  }
  return fail(EINVAL, "there is no setting \"{}\"; the settings are {}", name, names);
}

Result<Settings> Settings::from_environment() {
  Settings settings;
  for (const Field& field : kFields) {
    const char* value = std::getenv(field.variable);
    if (value != nullptr) MEMX_TRY(assign(settings, field, field.variable, value));
  }
  return settings;
}

}  // namespace memx
