#include "models/pattern.h"

#include <regex>
#include <unordered_map>

namespace gradparity::models {

constexpr size_t kLongestKey = 256;

bool matches(const std::string& pattern, const std::string& text) {
  // No key of any config is this long, and std::regex would run out of stack on one.
  if (text.size() > kLongestKey) return false;
  thread_local std::unordered_map<std::string, std::regex> compiled;
  return std::regex_match(text, compiled.try_emplace(pattern, pattern).first->second);
}

}  // namespace gradparity::models
