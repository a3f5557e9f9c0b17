#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cases/matrix.h"
#include "cases/request.h"

namespace gradparity {

class Json;

inline constexpr int kSuiteSchema = 1;

/// The requests of a file as schemas/suite.schema.json describes it. `axes` and `options`, from the
/// command line, stand wherever an entry gives none of its own. Paths are taken from the suite's
/// folder, and a suite that an entry names is read in its place; `hf:all` and the like are left for
/// the caller to expand. Throws UsageError with the file, the place and the cause.
std::vector<Request> read_suite(const std::filesystem::path& path, const Axes& axes,
                                const Options& options);

/// `keys` and the name of each axis: what an entry that chooses modes may hold.
std::vector<std::string> with_axis_keys(std::vector<std::string> keys);

/// The modes that an entry chooses. An axis that it leaves out takes its defaults.
std::vector<Mode> read_modes(const Json& entry);

}  // namespace gradparity
