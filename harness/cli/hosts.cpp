#include "hosts.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <ranges>

#include "cases/subject.h"
#include "schedule/evaluate.h"

namespace gradparity::cli {
namespace {

namespace fs = std::filesystem;

/// Loads the package from beside this executable and nothing else from there, so that the
/// interpreter may belong to another environment.
constexpr const char* kBootstrap = R"(
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util as util
spec = util.spec_from_file_location("gradparity", sys.argv[1] + "/__init__.py")
sys.modules["gradparity"] = util.module_from_spec(spec)
from gradparity.launch import main
main()
)";

constexpr const char* kHugePages = "glibc.malloc.hugetlb=1";

/// LD_PRELOAD with the library that logs accesses. That variable has no way to quote a path.
std::optional<std::string> with_access_library() {
  const std::string library = package_folder() / "lib" / kAccessLibrary;
  if (library.find_first_of(" :") != std::string::npos) return {};
  const char* others = std::getenv("LD_PRELOAD");
  return others == nullptr ? library : fmt::format("{}:{}", others, library);
}

/// Has glibc ask for huge pages, which saves most page faults of imports and of large tensors. The
/// user's own settings come last, and so prevail.
std::string with_huge_pages() {
  const char* others = std::getenv("GLIBC_TUNABLES");
  return others == nullptr ? kHugePages : fmt::format("{}:{}", kHugePages, others);
}

/// The interpreter of a package in PREFIX/lib/python3.N/site-packages. An install for one user has
/// none under its prefix, so that version is then taken from the path.
std::string installing_python() {
  const fs::path library = package_folder().parent_path().parent_path();
  std::string name = library.filename();
  if (!name.starts_with("python3.")) return "python3";
  const fs::path own = library.parent_path().parent_path() / "bin" / name;
  std::error_code ignored;
  return fs::exists(own, ignored) ? own.string() : name;
}

/// The interpreter of the environment whose bin/ folder has this program.
std::string default_python(const std::string& program) {
  const fs::path found = find_program(program);
  const fs::path beside = found.parent_path() / "python";
  std::error_code ignored;
  return fs::exists(found, ignored) && fs::exists(beside, ignored) ? beside.string()
                                                                   : installing_python();
}

}  // namespace

fs::path find_program(const std::string& name) {
  const char* folders = std::getenv("PATH");
  if (!name.contains('/') && folders != nullptr) {
    for (const auto folder : std::views::split(std::string_view(folders), ':')) {
      const fs::path found = fs::path(std::string_view(folder)) / name;
      if (access(found.c_str(), X_OK) == 0) return fs::absolute(found);
    }
  }
  return fs::absolute(name);
}

fs::path package_folder() { return fs::canonical("/proc/self/exe").parent_path().parent_path(); }

fs::path native_host() { return package_folder() / "bin/gradparity-native"; }

bool Hosts::has_native() { return fs::exists(native_host()); }

std::string Hosts::interpreter(const Options& options) const {
  return options.python.empty() ? default_python(program_) : options.python;
}

void Hosts::restart_if_loaded(const std::vector<std::string>& files) {
  std::erase_if(parents_, [&](const auto& entry) {
    return std::ranges::find_first_of(files, entry.second->sources()) != files.end();
  });
}

Launch Hosts::launch(const Request& request) const {
  const Options& options = request.options;
  const Source source = parse_subject(request.subject).source;
  if (source == Source::command) return {{package_folder() / "bin/gradparity", kServeCommands}};
  Launch launch{.environment = host_environment(options.device)};
  launch.environment["GLIBC_TUNABLES"] = with_huge_pages();
  if (const auto libraries = with_access_library()) launch.environment["LD_PRELOAD"] = *libraries;
  if (source == Source::native || source == Source::plugin) {
    if (!has_native()) {
      throw UsageError{fmt::format("{} needs the LibTorch host, which this build does not have",
                                   request.subject)};
    }
    launch.arguments = {native_host()};
    return launch;
  }
  launch.arguments = {interpreter(options), "-u", "-c", kBootstrap, package_folder()};
  return launch;
}

WarmParent& Hosts::parent(const Request& request) {
  if (parse_subject(request.subject).source == Source::live) {
    if (!live_)
      throw UsageError{request.subject + " exists only in the Python process that checked it"};
    return *live_;
  }
  const Launch how = launch(request);
  std::unique_ptr<WarmParent>& parent = parents_[how];
  if (!parent) parent = std::make_unique<WarmParent>(how);
  return *parent;
}

port::Side Hosts::evaluator(Request request) {
  if (parse_subject(request.subject).source == Source::command)
    throw UsageError{request.subject + " is a command, and no model"};
  request.modes.clear();
  request.options.device = Device::cpu;
  WarmParent& host = parent(request);
  host.warm({request});
  return [request, &host](const port::Given& given) { return evaluate(host, request, given); };
}

void Hosts::warm(const std::vector<Request>& requests,
                 std::map<std::string, std::string>& environment) {
  std::map<std::pair<Launch, WarmParent*>, std::vector<Request>> by_host;
  for (const Request& request : requests)
    by_host[{launch(request), &parent(request)}].push_back(request);
  for (const auto& [host, own] : by_host) add_versions(environment, host.second->warm(own));
}

void add_versions(std::map<std::string, std::string>& environment,
                  const std::map<std::string, std::string>& versions) {
  for (const auto& [library, version] : versions) {
    std::string& known = environment[library];
    if (!known.contains(version)) known += (known.empty() ? "" : ", ") + version;
  }
}

}  // namespace gradparity::cli
