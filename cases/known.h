#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cases/causes.h"
#include "cases/matrix.h"
#include "cases/outcome.h"
#include "cases/request.h"

// The registry of known failures, which run as case:NAME. Their models are in cases/known.

namespace gradparity {

/// What a known failure does in one mode. With no cause, it passes.
struct Record {
  Mode mode;
  std::optional<Cause> cause;
  std::string symptom;  ///< Part of the message of a finding.
};

/// From one minor version of a library to another, both included.
struct Versions {
  std::string library;
  std::string first;
  std::string last;
};

struct KnownFailure {
  std::string name;
  std::string title;
  std::string module;  ///< A file in cases/known, and the function in it that builds the model.
  std::string function;
  std::vector<Versions> versions;  ///< The library versions for which the records are valid.
  std::vector<Record> records;
  Device device = Device::cpu;
};

const std::vector<KnownFailure>& known_failures();

/// Throws UsageError with the nearest name.
const KnownFailure& known_failure(const std::string& name);

/// Its recorded modes, with `given` in place of the axes that it names.
std::vector<Mode> modes_of(const KnownFailure& known, const Axes& given = {});

/// Null for a mode that is not recorded.
const Record* record_of(const KnownFailure& known, const Mode& mode);

/// Whether the libraries of a report's environment are those on which the records hold.
bool holds_on(const KnownFailure& known, const std::map<std::string, std::string>& environment);

/// "torch 2.0 to 2.10 and transformers 4.30"
std::string describe_versions(const KnownFailure& known);

}  // namespace gradparity
