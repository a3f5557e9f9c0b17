#include "port/renames.h"

#include <fmt/core.h>

#include <regex>

#include "cases/error.h"

namespace gradparity::port {

Renames::Renames(const std::vector<std::string>& rules) {
  for (const std::string& text : rules) {
    const size_t equals = text.rfind('=');
    if (equals == std::string::npos || equals == 0) {
      throw UsageError{
          fmt::format("--rename needs FROM=TO, such as blocks=model.layers, not '{}'", text)};
    }
    try {
      const std::regex from("\\b(?:" + text.substr(0, equals) + ")\\b");
      rules_.push_back({text, [from, to = text.substr(equals + 1)](const std::string& name) {
                          return std::regex_replace(name, from, to,
                                                    std::regex_constants::format_first_only);
                        }});
    } catch (const std::regex_error& error) {
      throw UsageError{
          fmt::format("--rename '{}': not a regular expression: {}", text, error.what())};
    }
  }
}

std::string Renames::operator()(std::string name) const {
  for (const Rule& rule : rules_) name = rule.apply(name);
  return name;
}

std::vector<std::string> Renames::idle(std::vector<std::string> names) const {
  std::vector<std::string> found;
  for (const Rule& rule : rules_) {
    const std::vector<std::string> before = names;
    for (std::string& name : names) name = rule.apply(name);
    if (names == before) found.push_back(rule.text);
  }
  return found;
}

}  // namespace gradparity::port
