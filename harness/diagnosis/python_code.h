#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

// Writes Python source. Text from a model enters it only through `literal` and `comment`.

namespace gradparity::python {

/// A string literal.
std::string literal(std::string_view text);

/// A list of string literals, on several lines if it is long.
std::string literals(const std::vector<std::string>& texts);

/// Lines that start with "# ".
std::string comment(std::string_view text);

/// `model.get_submodule("blocks.0")`, or `model` for the root.
std::string submodule(const std::string& path);

using Values = std::map<std::string, std::string, std::less<>>;

/// What `fill` takes for a condition.
inline std::string flag(bool on) { return on ? "on" : ""; }

/// Fills in a template. `$name` stands for a value, whose further lines are indented like the line
/// that it is on. Lines between `#if name` (or `#if not name`) and `#end`, with an optional
/// `#else`, count only if that value is given and not empty.
std::string fill(std::string_view source, const Values& values);

/// The import statements for the modules of torch and the standard library that `code` uses.
std::string imports_for(std::string_view code);

}  // namespace gradparity::python
