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

/// The class to check for a model type. Classes that declare checkpointing support come first, and
/// then the order of tasks in recipes.json decides. `heads` is not empty.
std::string natural_class(const std::string& model_type, const std::vector<Head>& heads);

/// The task of a class: the first that lists it, else the one that its name suggests, else "BASE".
std::string task_of(const std::string& class_name, const std::vector<Head>& heads);

}  // namespace gradparity::models
