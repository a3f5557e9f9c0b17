#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <nlohmann/json.hpp>

#include "cases/error.h"
#include "models/config_file.h"
#include "models/recipe.h"
#include "models/shrink.h"
#include "models/task.h"

namespace nb = nanobind;
using namespace gradparity::models;

// Configs and batches cross as JSON text. A UsageError arrives as a RuntimeError.
NB_MODULE(_models, module) {
  nb::class_<Head>(module, "Head").def(nb::init<std::string, std::string, bool>());
  module.def("nearest", &gradparity::nearest);
  module.def("natural_class", &natural_class);
  module.def("task_of", &task_of);
  module.def("check_weights", &check_weights);
  module.def("check_size", &check_size);
  module.def("default_settings",
             [](const std::string& type) { return particular(type, "default").dump(); });
  module.def("read_config",
             [](const std::filesystem::path& file) { return read_config(file).dump(); });
  module.def("restore_integers", [](const std::string& text, const std::string& defaults) {
    Json settings = Json::parse(text);
    restore_integers(settings, Json::parse(defaults));
    return settings.dump();
  });
  module.def("shrink", [](const std::string& text, bool from_user) {
    Json config = Json::parse(text);
    std::string note = shrink(config, from_user ? Origin::kUser : Origin::kDefaults);
    return std::pair{config.dump(), std::move(note)};
  });
  module.def("media_to_measure",
             [](const std::string& config) { return media_to_measure(Json::parse(config)); });
  module.def("make_batch", [](const std::string& config, const std::string& task,
                              const std::vector<std::string>& arguments,
                              const std::map<std::string, int64_t>& measured, uint64_t seed) {
    return make_batch(Json::parse(config), {task, arguments, measured}, seed).dump();
  });
}
