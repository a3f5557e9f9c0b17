#include "dependencies.h"

#include <fmt/core.h>

#include <cstdlib>

#include "cases/subject.h"
#include "dependencies/digests.h"
#include "schedule/messages.h"
#include "schedule/torchrun.h"

namespace gradparity::cli {

namespace fs = std::filesystem;

std::vector<std::string> named_files(const Request& request) {
  std::vector<std::string> files;
  std::error_code ignored;
  const auto add = [&](const fs::path& path) {
    if (fs::is_regular_file(path, ignored)) files.push_back(fs::absolute(path).lexically_normal());
  };
  const fs::path place = parse_subject(request.subject).place;
  add(place);
  add(request.options.deepspeed_config);
  for (const fs::path& inner : fs::directory_iterator(place, ignored)) {
    const bool is_used = request.options.pretrained && inner.extension() == ".safetensors";
    if (inner.filename() == "config.json" || is_used) add(inner);
  }
  return files;
}

std::vector<std::string> named_files(const std::vector<Request>& requests) {
  std::vector<std::string> files;
  for (const Request& request : requests) files.append_range(named_files(request));
  return files;
}

fs::path Inspectors::interpreter(const Request& request) const {
  return find_program(hosts_.interpreter(request.options)).lexically_normal();
}

Inspector& Inspectors::of(const Request& request) {
  const std::string& option = request.options.python;
  if (!by_option_.contains(option)) {
    const char* home = std::getenv("HOME");
    by_option_.emplace(option, Roots(fs::current_path(), interpreter(request), package_folder(),
                                     home == nullptr ? "" : home));
  }
  return by_option_.at(option);
}

std::string Inspectors::key(const Request& request) {
  const Roots& roots = of(request).roots();
  Options options = request.options;
  options.timeout = 0;  // A case that ran out of time is never taken over.
  std::error_code ignored;
  options.python = roots.stored(fs::canonical(interpreter(request), ignored));
  options.deepspeed_config = roots.stored_text(options.deepspeed_config);
  std::string text =
      roots.stored(fs::current_path()) + encode(Assignment{request.subject, options});
  text += encode(request.modes);
  for (const auto& [mode, axes] : request.defaulted)
    text += fmt::format("{} {} {} {}", label(mode), axes.checkpoint, axes.tuning, axes.parallel);
  return text_digest(text);
}

std::vector<Access> Inspectors::first_accesses(const Request& request) {
  std::vector<Access> accesses{{Use::imported, package_folder() / "bin/gradparity"},
                               {Use::device, "cpu"}};
  const Source source = parse_subject(request.subject).source;
  const bool is_native = source == Source::native || source == Source::plugin;
  accesses.push_back({Use::imported, is_native ? native_host() : interpreter(request)});
  if (request.options.device == Device::cuda) accesses.push_back({Use::device, "cuda"});
  // Neither XLA's device nor what the other ranks of a torchrun read is known here.
  if (request.options.device == Device::xla || torchrun_rank())
    accesses.push_back({Use::unrecorded});
  for (const std::string& file : named_files(request)) accesses.push_back({Use::read, file});
  return accesses;
}

}  // namespace gradparity::cli
