#pragma once

#include <nanobind/nanobind.h>

#include <tuple>

#include "capsule.h"
#include "recording/observation.h"

namespace gradparity {

using PyModules = std::vector<std::tuple<std::string, std::string, std::string>>;
using PyParameters = std::vector<std::tuple<std::string, int64_t, int>>;
std::vector<ModuleInfo> infos(const PyModules& modules);
std::vector<ParameterInfo> infos(const PyParameters& parameters);

/// As errors.explain gives it: kind, message, traceback, file and line.
using PyFailure = std::tuple<std::string, std::string, std::string, std::string, int>;
Failure failure_of(const PyFailure& given);

/// Adds the class Recorder, and the functions `fingerprint` and `move_weight`.
void bind_recorder(nanobind::module_& module);

}  // namespace gradparity
