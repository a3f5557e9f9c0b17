#include "cases/subject.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <vector>

#include "cases/error.h"

namespace gradparity {
namespace {

namespace fs = std::filesystem;

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_dotted_name(const std::string& text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c >= 0x80;
  });
}

[[noreturn]] void refuse_missing(const fs::path& path) {
  std::vector<std::string> neighbours;
  std::error_code ignored;
  const fs::path folder = path.parent_path();
  for (const auto& entry : fs::directory_iterator(folder.empty() ? "." : folder, ignored)) {
    if (entry.path().extension() == path.extension()) {
      neighbours.push_back((folder / entry.path().filename()).string());
    }
  }
  std::ranges::sort(neighbours);
  throw unknown("file", path.string(), neighbours);
}

/// A transformers config may have any name, but it always says which model it is.
bool is_config(const fs::path& path) {
  if (path.filename() == "config.json") return true;
  std::ifstream file(path, std::ios::binary);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  return text.find("\"model_type\"") != std::string::npos;
}

}  // namespace

SubjectName parse_subject(const std::string& subject) {
  if (subject.starts_with(kCommandPrefix)) {
    if (subject.find_first_not_of(' ', kCommandPrefix.size()) == std::string::npos)
      throw UsageError{"the command is empty"};
    return {Source::command, subject.substr(kCommandPrefix.size())};
  }
  if (subject.starts_with("hf:")) return {Source::transformers, subject};
  if (subject.starts_with("native:")) return {Source::native, subject.substr(7)};
  if (subject.starts_with("live:")) return {Source::live, subject};
  if (subject.starts_with("case:")) return {Source::known, subject.substr(5)};

  const size_t colon = is_file(subject) ? std::string::npos : subject.rfind(':');
  const std::string place = subject.substr(0, colon);
  const std::string function = colon == std::string::npos ? "build" : subject.substr(colon + 1);
  if (place.ends_with(".py")) {
    if (!is_file(place)) refuse_missing(place);
    if (function.empty())
      throw UsageError{fmt::format("{} names no function after its colon", subject)};
    return {Source::python, place, function};
  }
  std::error_code ignored;
  if (fs::is_directory(subject, ignored)) {
    if (is_file(fs::path(subject) / "config.json")) return {Source::transformers, subject};
    throw UsageError{fmt::format("the folder {} has no config.json", subject)};
  }
  if (place.ends_with(".so")) {
    if (!is_file(place)) refuse_missing(place);
    return {Source::plugin, place, colon == std::string::npos ? "" : function};
  }
  if (subject.ends_with(".json") || subject.ends_with(".JSON")) {
    if (!is_file(subject)) refuse_missing(subject);
    return {is_config(subject) ? Source::transformers : Source::suite, subject};
  }
  if (colon != std::string::npos && is_dotted_name(place) && is_dotted_name(function)) {
    return {Source::python, place, function};
  }
  if (is_file(subject)) {
    throw UsageError{
        fmt::format("{} is no kind of subject: give a .py, .json or .so file", subject)};
  }
  const std::string bare = colon == std::string::npos ? subject : function;
  throw unknown("subject", subject, {is_file(subject + ".py") ? subject + ".py" : "hf:" + bare});
}

}  // namespace gradparity
