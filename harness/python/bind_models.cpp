#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <nlohmann/json.hpp>

#include "cases/error.h"
#include "models/recipe.h"
#include "models/shrink.h"
#include "models/task.h"

namespace nb = nanobind;
using namespace gradparity::models;

// Configs and batches cross as JSON text.
NB_MODULE(_models, module) {
  nb::class_<Head>(module, "Head").def(nb::init<std::string, std::string, bool>());
  module.def("nearest", &gradparity::nearest);
  module.def("natural_class", &natural_class);
  module.def("task_of", &task_of);
  module.def("default_settings",
             [](const std::string& type) { return particular(type, "default").dump(); });
  module.def("shrink", [](const std::string& text) {
    Json config = Json::parse(text);
    std::string note = shrink(config);
    return std::pair{config.dump(), std::move(note)};
  });
  module.def("make_batch", [](const std::string& config, const std::string& task,
                              const std::vector<std::string>& arguments,
                              const std::map<std::string, int64_t>& measured, uint64_t seed) {
    return make_batch(Json::parse(config), {task, arguments, measured}, seed).dump();
  });
}
