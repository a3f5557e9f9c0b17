#include "reports/paths.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "cases/json_file.h"
#include "reports/scripts.h"

namespace gradparity {
namespace {

namespace fs = std::filesystem;

/// What can stand just before a path in a message, a traceback or a command.
constexpr std::string_view kBeforeAPath = " \t\r\n\"'`([{<=,:";

/// Replaces the start of each path that lies in `folder`.
void replace_folder(std::string& text, const fs::path& folder, std::string_view replacement) {
  if (!folder.has_relative_path()) return;  // Every path lies in the root.
  const std::string prefix = folder / "";
  for (size_t at = text.find(prefix); at != std::string::npos; at = text.find(prefix, at + 1)) {
    if (at == 0 || kBeforeAPath.find(text[at - 1]) != std::string_view::npos) {
      text.replace(at, prefix.size(), replacement);
    }
  }
}

/// Removes the part of each absolute path up to a folder of installed packages. A path in double
/// quotes, as a traceback has it, may hold spaces.
void remove_installation_folders(std::string& text) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    for (size_t at = text.find(folder); at != std::string::npos; at = text.find(folder, at + 1)) {
      const size_t quote = text.find_last_of("\"\n", at);
      const bool quoted = quote != std::string::npos && text.compare(quote, 2, "\"/") == 0;
      const size_t start = (quoted ? quote : text.find_last_of(kBeforeAPath, at)) + 1;
      if (text[start] != '/') continue;
      text.erase(start, at + folder.size() - start);
      at = start;
    }
  }
}

void rewrite_text(std::string& text, const LocalFolders& folders) {
  remove_installation_folders(text);
  replace_folder(text, folders.package, "");
  replace_folder(text, folders.project, "");
  replace_folder(text, folders.home, "~/");
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  return folder.has_relative_path() && path.string().starts_with((folder / "").string());
}

/// A file beside the project gets a relative path, unless that would show the home folder.
void rewrite_file(std::string& file, const LocalFolders& folders) {
  if (!file.starts_with('/')) return;
  const bool shows_home =
      is_inside(file, folders.home) && !is_inside(folders.project / "", folders.home);
  std::string quoted = '"' + file;
  remove_installation_folders(quoted);
  replace_folder(quoted, folders.package, "");
  file = quoted.substr(1);
  if (file.starts_with('/') && !shows_home)
    file = fs::path(file).lexically_proximate(folders.project);
  replace_folder(file, folders.home, "~/");
}

/// A command must still run, so no path in it starts at a package.
void rewrite_command(std::string& command, const LocalFolders& folders) {
  const std::string quoted_home = "'" + (folders.home / "").string();
  replace_folder(command, folders.project, "");
  if (!folders.home.has_relative_path()) return;
  // A shell expands the tilde only outside quotes.
  for (size_t at = 0; (at = command.find(quoted_home, at)) != std::string::npos;) {
    command.replace(at, quoted_home.size(), "~/'");
  }
  replace_folder(command, folders.home, "~/");
}

void rewrite_script(std::string& script, const LocalFolders& folders) {
  replace_folder(script, folders.project, "");
  replace_folder(script, folders.home, "~/");
  const size_t at = script.find(kProjectLine);
  if (at == std::string::npos) return;
  std::string project = folders.project / "";
  if (is_inside(project, folders.home) && !is_inside(folders.report / "", folders.home)) {
    replace_folder(project, folders.home, "~/");
  } else {
    project = folders.project.lexically_proximate(folders.report / "scripts");
  }
  script.replace(at, kProjectLine.size(), "\nPROJECT = " + json_string(project));
}

}  // namespace

void make_paths_relative(Report& report, const LocalFolders& folders) {
  const auto rewrite = [&](std::string& text) { rewrite_text(text, folders); };
  for (ModelResult& model : report.models) {
    rewrite(model.output);
    rewrite(model.config);
    std::ranges::for_each(model.notes, rewrite);
    for (CaseResult& result : model.cases) {
      rewrite(result.reason);
      rewrite(result.output);
      rewrite_script(result.script_text, folders);
      rewrite_command(result.reproduce, folders);
      std::ranges::for_each(result.notes, rewrite);
      for (Finding& finding : result.findings) {
        rewrite(finding.message);
        rewrite_file(finding.file, folders);
        std::ranges::for_each(finding.evidence, rewrite);
        if (!finding.fact) continue;
        rewrite(finding.fact->text);
        rewrite_file(finding.fact->file, folders);
        std::ranges::for_each(finding.fact->origin, rewrite);
      }
    }
  }
}

}  // namespace gradparity
