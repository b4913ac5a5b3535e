#include <nlohmann/json.hpp>

#include "tools/memx-top/bars.h"
#include "tools/memx-top/diagnosis.h"
#include "tools/memx-top/fields.h"
#include "tools/memx-top/formats.h"

namespace memx::top {
namespace {

using Json = nlohmann::ordered_json;

Json or_null(std::optional<double> number) { return number ? Json(*number) : Json(); }

Json json_of(Memory memory) {
  return {{"total_bytes", memory.total_bytes}, {"used_bytes", memory.used_bytes}};
}

Json json_of(const std::vector<Device>& devices) {
  Json list = Json::array();
  for (const Device& device : devices) {
    Json& entry = list.emplace_back(Json{{"id", device.id}});
    if (!device.name.empty()) entry["name"] = device.name;
    entry.update(json_of(device.memory));
  }
  return list;
}

Json json_of(const Machine& machine) {
  const std::optional<Pressure>& pressure = machine.pressure;
  return {
      {"memory", json_of(machine.memory)},
      {"cgroup", machine.cgroup ? json_of(*machine.cgroup) : Json()},
      {"pressure", pressure ? Json{{"some", pressure->some}, {"full", pressure->full}} : Json()},
      {"nodes", json_of(machine.nodes)},
      {"gpus", json_of(machine.gpus)}};
}

Json json_of(const watch::Split& split) {
  Json json;
  for (const auto& [place, member] : kPlaces) json[std::string(place) + "_bytes"] = split.*member;
  json["encoded_bytes"] = split.encoded_bytes;
  json["compression_ratio"] = or_null(compression_ratio(split));
  return json;
}

Json json_of(const Rates& rates) {
  return {{"seconds", rates.seconds},
          {"faults_per_second", rates.faults},
          {"median_stall_seconds", or_null(rates.median_stall)},
          {"p99_stall_seconds", or_null(rates.p99_stall)},
          {"stalled_share", rates.stalled},
          {"stalled_on_disk_share", rates.stalled_on_disk},
          {"read_bytes_per_second", rates.read_bytes},
          {"written_bytes_per_second", rates.written_bytes},
          {"read_ahead_hit_share", or_null(rates.read_ahead_hits)},
          {"vbar_offloaded_share", or_null(rates.vbar_offloaded)}};
}

Json json_of(const watch::Area& area) {
  Json json = {{"kind", name_of(area.kind)}, {"name", area.name.view()}};
  for (const auto& field : fields_of(area.kind)) json[std::string(field.name)] = area.*field.member;
  json["logical"] = json_of(area.split);
  json["map"] = residency_letters(area);
  return json;
}

std::string_view name_of_state(Process::State state) {
  if (state == Process::State::kLive) return "live";
  return state == Process::State::kStopped ? "stopped" : "silent";
}

Json json_of(const Process& process, const Machine& machine) {
  const watch::Totals& totals = process.figures.totals;
  Json json = {{"pid", process.pid},
               {"name", process.name},
               {"command", process.command},
               {"state", name_of_state(process.state)},
               {"diagnosis", diagnose(process, machine).text},
               {"sufficient_budget_bytes", sufficient_budget(process)},
               {"fault_backend", totals.fault_backend.view()},
               {"io_engine", totals.io_engine.view()}};
  for (const auto& field : kTotals) json[std::string(field.name)] = totals.*field.member;
  json["pool_nodes"] = Json::array();
  for (const watch::Placement& place : std::span(totals.placements).first(totals.placement_count)) {
    json["pool_nodes"].push_back({{"id", place.node}, {"bytes", place.bytes}});
  }
  json["logical"] = json_of(totals.split);
  json["rates"] = process.rates ? json_of(*process.rates) : Json();
  json["areas"] = Json::array();
  for (const watch::Area& area : process.figures.areas) json["areas"].push_back(json_of(area));
  json["omitted_areas"] = totals.omitted_areas;
  return json;
}

}  // namespace

std::string to_json(const Sample& sample) {
  Json json = {{"machine", json_of(sample.machine)},
               {"processes", Json::array()},
               {"skipped", Json::array()}};
  for (const Process& process : sample.processes) {
    json["processes"].push_back(json_of(process, sample.machine));
  }
  for (const Skipped& skipped : sample.skipped) {
    json["skipped"].push_back(
        {{"pid", skipped.pid}, {"name", skipped.name}, {"reason", skipped.reason}});
  }
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace memx::top
