#pragma once

#include <memory>
#include <string>
#include <vector>

#include "zoo/config.h"

namespace gradparity::zoo {

class Model;

/// The values of model_type that the zoo implements.
std::vector<std::string> model_types();

/// The built-in config of a type: two narrow layers, with dropout. transformers reads it too.
Config small_config(const std::string& type);

/// The model that `config` describes, in training mode, with weights from the default generator.
/// Throws UsageError for an option that it does not implement.
std::shared_ptr<Model> make_model(const Config& config);

}  // namespace gradparity::zoo
