#include "core/host/cores.h"

#include <algorithm>
#include <climits>

#include "core/host/cgroups.h"
#include "core/sys/thread.h"
#include "core/text.h"

namespace memx {
namespace {

std::string contents_of(const std::string& path) {
  Result<std::string> contents = text::read(path);
  return contents.ok() ? *std::move(contents) : "";
}

/// From "QUOTA PERIOD". Without a limit the quota is "max" or "-1".
std::optional<unsigned> cores_in(std::string_view words) {
  const std::vector<std::string_view> fields = text::split(words, " \n");
  if (fields.size() != 2) return std::nullopt;
  const uint64_t quota = text::number(fields[0]).value_or(0);
  const uint64_t period = text::number(fields[1]).value_or(0);
  if (quota == 0 || period == 0) return std::nullopt;
  return static_cast<unsigned>(std::min<uint64_t>((quota - 1) / period + 1, UINT_MAX));
}

}  // namespace

std::optional<unsigned> cpu_quota(const std::string& root) {
  const Result<Cgroups> cgroups = Cgroups::find(root, "cpu");
  if (!cgroups.ok()) return std::nullopt;
  std::optional<unsigned> tightest;
  const auto apply = [&](std::optional<unsigned> cores) {
    if (cores && (!tightest || *cores < *tightest)) tightest = cores;
  };
  for (const std::string& folder : cgroups->v1) {
    apply(cores_in(contents_of(folder + "/cpu.cfs_quota_us") + " " +
                   contents_of(folder + "/cpu.cfs_period_us")));
  }
  for (const std::string& folder : cgroups->v2) apply(cores_in(contents_of(folder + "/cpu.max")));
  return tightest;
}

unsigned usable_cores() { return std::min(sys::allowed_cores(), cpu_quota().value_or(UINT_MAX)); }

}  // namespace memx
