#pragma once

#include <set>

#include "port/readings.h"
#include "recording/evaluation.h"

namespace gradparity::port {

/// Pairs parameters whose names differ, by their shapes and the order in which the forwards use
/// them. `own` and `others` are those that are still unpaired in the two surveys. Gives the
/// reference's name for each of the port's that it can pair, and for the buffers beside them.
std::map<std::string, std::string> pair_by_order(const Evaluation& port,
                                                 const std::set<std::string>& own,
                                                 const Evaluation& reference,
                                                 const std::set<std::string>& others,
                                                 Reading& reading);

/// The parameters that a survey's forward used. All of them if it could not run.
std::set<std::string> used_parameters(const Evaluation& survey);

/// With N for the first number, which is that of the block: "h.12.mlp.0" is "h.N.mlp.0".
std::string in_any_block(const std::string& name);

}  // namespace gradparity::port
