#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "reports/result.h"

// The scripts that reproduce findings, as files in a report's folder.

namespace gradparity {

struct Script {
  std::string path;  ///< Within the folder.
  std::string text;

  bool operator==(const Script&) const = default;
};

/// The line of a script that says where gradparity ran. It is filled in once the folder is known.
inline constexpr std::string_view kProjectLine = "\nPROJECT = \".\"";

/// Puts that line back, for a script that goes into another folder.
void forget_project(std::string& script);

/// "scripts/frozen-inputs-0a1b2c3d.py"
std::string script_path(Cause cause, const std::string& text);

/// Each once.
std::vector<Script> scripts_of(const ModelResult& model);

/// Gives each case the text of the script that its findings name. A finding loses a path for which
/// there is no text, or that `script_path` cannot have made.
void give_scripts(const std::vector<Script>& scripts, ModelResult& model);

/// Writes the report's scripts, and removes any others that gradparity wrote there.
void write_scripts(const Report& report, const std::filesystem::path& folder);

}  // namespace gradparity
