#include "models/pattern.h"

#include <re2/re2.h>

#include <stdexcept>
#include <unordered_map>

namespace gradparity::models {

bool matches(const std::string& pattern, const std::string& text) {
  thread_local std::unordered_map<std::string, RE2> compiled;
  const RE2& regex = compiled.try_emplace(pattern, pattern, RE2::Quiet).first->second;
  if (!regex.ok()) throw std::invalid_argument("bad pattern '" + pattern + "': " + regex.error());
  return RE2::FullMatch(text, regex);
}

}  // namespace gradparity::models
