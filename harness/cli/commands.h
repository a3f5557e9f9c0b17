#pragma once

#include <vector>

#include "arguments.h"

namespace gradparity::cli {

/// Every command, in the order of the help.
std::vector<Command> commands();

Command run_command();
Command exec_command();
Command port_command();
Command list_command();
Command explain_command();
Command report_command();
Command merge_command();
Command diff_command();
Command doctor_command();
Command completion_command();

}  // namespace gradparity::cli
