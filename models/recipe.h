#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "models/tables.h"

namespace gradparity::models {

/// What is known of a model's forward, beside its config.
struct Forward {
  std::string task;
  std::vector<std::string> arguments;
  /// Sizes measured on the built model, such as "image_tokens".
  std::map<std::string, int64_t> measured;
};

/// Which of "image", "video" and "audio" have a placeholder token in this config, and no rule for
/// how many stand for one item. The host measures those on the model.
std::vector<std::string> media_to_measure(const Json& config);

/// One batch: the arguments to pass, by name. Its shapes do not depend on the seed.
///
/// A tensor is an object with a "dtype", a "shape", and either its flat "values" or the name of the
/// distribution to "draw" it from: "randn" or "rand". Any other value is passed as it is.
Json make_batch(const Json& config, const Forward& forward, uint64_t seed);

}  // namespace gradparity::models
