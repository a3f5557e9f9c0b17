#include "reports/scripts.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "cases/shard.h"
#include "reports/files.h"

namespace gradparity {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolder = "scripts";
constexpr size_t kScriptDigits = 12;

bool is_script_path(const std::string& path) {
  const std::string stem = fs::path(path).stem();
  return path == fmt::format("{}/{}.py", kFolder, stem) && stem.size() > kScriptDigits &&
         stem.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos &&
         stem.find_last_not_of("0123456789abcdef") == stem.size() - kScriptDigits - 1;
}

}  // namespace

void forget_project(std::string& script) {
  const size_t start = script.find(kProjectLine.substr(0, kProjectLine.find('"') + 1));
  if (start == std::string::npos) return;
  const size_t end = script.rfind('"', script.find('\n', start + 1)) + 1;
  script.replace(start, end - start, kProjectLine);
}

std::string script_path(Cause cause, const std::string& text) {
  const std::string digest = stable_digest(text);
  return fmt::format("{}/{}-{}.py", kFolder, name(cause),
                     digest.substr(digest.size() - kScriptDigits));
}

std::vector<Script> scripts_of(const ModelResult& model) {
  std::vector<Script> scripts;
  for (const CaseResult& result : model.cases) {
    for (const Finding& finding : result.findings) {
      if (!finding.script.empty() && !std::ranges::contains(scripts, finding.script, &Script::path))
        scripts.push_back({finding.script, result.script_text});
    }
  }
  return scripts;
}

void give_scripts(const std::vector<Script>& scripts, ModelResult& model) {
  for (CaseResult& result : model.cases) {
    for (Finding& finding : result.findings) {
      const auto script = std::ranges::find(scripts, finding.script, &Script::path);
      if (script == scripts.end() || script->text.empty() || !is_script_path(script->path)) {
        finding.script.clear();
      } else {
        result.script_text = script->text;
      }
    }
  }
}

void write_scripts(const Report& report, const fs::path& folder) {
  std::set<fs::path> written;
  for (const ModelResult& model : report.models) {
    for (const Script& script : scripts_of(model)) {
      fs::create_directories(folder / kFolder);
      claim_file(folder / script.path);
      replace_file(folder / script.path, script.text);
      written.insert(folder / script.path);
    }
  }
  if (!fs::is_directory(folder / kFolder)) return;
  bool removed = false;
  for (const fs::path& file : fs::directory_iterator(folder / kFolder)) {
    const bool is_stale = is_script_path(kFolder / file.filename()) && !written.contains(file);
    if (is_stale && generated(file)) removed |= fs::remove(file);
  }
  if (removed && fs::is_empty(folder / kFolder)) fs::remove(folder / kFolder);
}

}  // namespace gradparity
