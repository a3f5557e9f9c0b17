#pragma once

#include <string>
#include <vector>

namespace gradparity::models {

/// A model class, under the name of an auto mapping that lists it, such as "MASKED_LM".
struct Head {
  std::string task;
  std::string name;
  bool checkpoints = true;
};

/// The class that people train for a model type: of those that declare checkpointing support, if
/// any does, the one whose task comes first in recipes.json. `heads` is not empty.
std::string natural_class(const std::string& model_type, const std::vector<Head>& heads);

/// The task of a class: the first that lists it, else the one that its name suggests, else "BASE".
std::string task_of(const std::string& class_name, const std::vector<Head>& heads);

}  // namespace gradparity::models
