#include "subjects.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <filesystem>

#include "cases/subject.h"
#include "host.h"
#include "zoo/zoo.h"

namespace gradparity {
namespace native {
namespace {

struct Registered {
  std::string name;
  Subject (*build)() = nullptr;
  std::string torch_version;
};
using Registry = std::vector<Registered>;

/// What has been registered and belongs to no plug-in.
Registry& registry() {
  static Registry all;
  return all;
}

const Registry& load_plugin(const std::string& file) {
  static std::map<std::filesystem::path, Registry> loaded;
  const std::filesystem::path path = std::filesystem::canonical(file);
  if (const auto known = loaded.find(path); known != loaded.end()) return known->second;
  files_read().insert(path);
  Registry others = std::exchange(registry(), {});
  const void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  Registry own = std::exchange(registry(), std::move(others));
  if (handle == nullptr) throw UsageError{fmt::format("cannot load {}: {}", file, dlerror())};
  if (own.empty()) {
    throw UsageError{fmt::format(
        "{} registers no subject: it needs GRADPARITY_SUBJECT, from this version of gradparity",
        file)};
  }
  return loaded[path] = std::move(own);
}

Recipe pick(const Registry& among, const std::string& name) {
  const auto found = std::ranges::find(among, name, &Registered::name);
  if (found == among.end()) {
    std::vector<std::string> names;
    for (const Registered& subject : among) names.push_back(subject.name);
    throw unknown("registered subject", name, names);
  }
  if (std::ranges::count(among, name, &Registered::name) > 1) {
    throw UsageError{fmt::format("two subjects are registered as '{}'", name)};
  }
  if (found->torch_version != TORCH_VERSION) {
    throw UsageError{fmt::format("{} was built with torch {}, and gradparity with {}", name,
                                 found->torch_version, TORCH_VERSION)};
  }
  return {[registered = *found] {
    Subject subject = registered.build();
    if (!subject.model || !subject.batch || !subject.forward) {
      throw UsageError{
          fmt::format("the subject {} must set model, batch and forward", registered.name)};
    }
    return subject;
  }};
}

}  // namespace

std::set<std::string>& files_read() {
  static std::set<std::string> all;
  return all;
}

std::vector<std::string> expand_subject(const std::string& subject) {
  const SubjectName parsed = parse_subject(subject);
  std::vector<std::string> subjects;
  if (subject == "native:all") {
    for (const std::string& type : zoo::model_types()) subjects.push_back("native:" + type);
  } else if (parsed.source == Source::plugin && parsed.function.empty()) {
    for (const Registered& registered : load_plugin(parsed.place)) {
      subjects.push_back(subject + ":" + registered.name);
    }
  } else {
    find_subject(subject, {});
  }
  return subjects.size() > 1 ? subjects : std::vector{subject};
}

Recipe find_subject(const std::string& subject, const Options& options) {
  if (subject.starts_with(kLinked)) return pick(registry(), subject.substr(kLinked.size()));
  const SubjectName parsed = parse_subject(subject);
  if (parsed.source == Source::native) return zoo_recipe(parsed.place, options);
  const Registry& own = load_plugin(parsed.place);
  return pick(own, parsed.function.empty() ? own.front().name : parsed.function);
}

}  // namespace native

bool libtorch::register_subject(const char* name, Subject (*build)(), const char* torch_version) {
  native::registry().push_back({name, build, torch_version});
  return true;
}

}  // namespace gradparity
