#pragma once

#include <string>
#include <vector>

#include "models/tables.h"

namespace gradparity::models {

/// Cuts every size of a config, and of those nested in it, by the rules of shrinking.json and then
/// those of its architecture. Adds to `notes` the "note" of each architecture.
void narrow(Json& config, std::vector<std::string>& notes);

}  // namespace gradparity::models
