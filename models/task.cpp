#include "models/task.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "models/pattern.h"
#include "models/tables.h"

namespace gradparity::models {
namespace {

size_t rank(const std::string& task) {
  const Json& tasks = recipes().at("tasks");
  return std::find(tasks.begin(), tasks.end(), task) - tasks.begin();
}

}  // namespace

std::string natural_class(const std::string& model_type, const std::vector<Head>& heads) {
  if (const Json chosen = particular(model_type, "class"); chosen.is_string()) return chosen;
  const auto order = [](const Head& head) { return std::pair{!head.checkpoints, rank(head.task)}; };
  return std::ranges::min(heads, {}, order).name;
}

std::string task_of(const std::string& class_name, const std::vector<Head>& heads) {
  const Head* best = nullptr;
  for (const Head& head : heads) {
    if (head.name != class_name) continue;
    if (best == nullptr || rank(head.task) < rank(best->task)) best = &head;
  }
  if (best != nullptr) return best->task;
  for (const auto& [task, pattern] : recipes().at("class_names").items()) {
    if (matches(pattern, class_name)) return task;
  }
  return "BASE";
}

}  // namespace gradparity::models
