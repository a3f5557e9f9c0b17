#include "models/pattern.h"

#include <regex>
#include <unordered_map>

namespace gradparity::models {

bool matches(const std::string& pattern, const std::string& text) {
  thread_local std::unordered_map<std::string, std::regex> compiled;
  return std::regex_match(text, compiled.try_emplace(pattern, pattern).first->second);
}

}  // namespace gradparity::models
