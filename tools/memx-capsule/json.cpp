#include "tools/memx-capsule/json.h"

#include <nlohmann/json.hpp>

namespace memx::tool {

Json::Json(std::string_view text)
    : text_(nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace)) {}

Json::Json(double number) : text_(nlohmann::json(number).dump()) {}

Json Json::object(const Members& members) {
  Json result;
  result.text_ = "{";
  for (const auto& [name, value] : members) {
    if (result.text_.size() > 1) result.text_ += ',';
    result.text_.append(Json(name).text_).append(":").append(value.text_);
  }
  result.text_ += '}';
  return result;
}

Json Json::list(const std::vector<Json>& items) {
  Json result;
  result.text_ = "[";
  for (const Json& item : items) {
    if (result.text_.size() > 1) result.text_ += ',';
    result.text_ += item.text_;
  }
  result.text_ += ']';
  return result;
}

}  // namespace memx::tool
