#pragma once

#include <gradparity/subject.h>

#include <set>

#include "cases/request.h"

// From a subject's name to the code that builds it. All of these throw UsageError.

namespace gradparity::native {

struct Recipe {
  std::function<Subject()> build;
  /// Whether all its state is in what `build` returns, so that building again is a fresh start.
  bool self_contained = false;
  std::string note;
  std::string config;  ///< The transformers config of a model from the zoo.
  std::string model_type;
};

/// native:all stands for the whole zoo, and a plug-in for every subject in it.
std::vector<std::string> expand_subject(const std::string& subject);

Recipe find_subject(const std::string& subject, const Options& options);

/// The plug-ins and configs that this process has read.
std::set<std::string>& files_read();

/// The model that judging/self_test.h describes.
Subject self_test_subject();

/// `place` is a model type, a config file or a folder.
Recipe zoo_recipe(const std::string& place, const Options& options);

}  // namespace gradparity::native
