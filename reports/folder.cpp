#include "reports/folder.h"

#include <fmt/core.h>

#include <map>
#include <mutex>
#include <set>

#include "cases/json_file.h"
#include "reports/compatibility.h"
#include "reports/files.h"
#include "reports/html.h"
#include "reports/junit.h"
#include "reports/markdown.h"
#include "reports/report_json.h"
#include "reports/scripts.h"
#include "reports/text.h"

namespace gradparity {
namespace {

namespace fs = std::filesystem;

constexpr size_t kReportSizeLimit = size_t{1} << 30;

struct FormatWriter {
  std::string_view file;
  std::string (*whole)(const Report&);
  /// Null if the format has no file for each model.
  std::string (*one_model)(const Report&, const ModelResult&);
  bool in_every_run;
};

/// In the order of Format.
constexpr std::array<FormatWriter, Names<Format>::values.size()> kWriters{{
    {"index.html", html_index, html_model, true},
    {"report.md", markdown_report, nullptr, true},
    {"junit.xml", junit_xml, nullptr, true},
    {"report.json", to_json, to_json, true},
    {"compatibility.md", compatibility_markdown, nullptr, false},
}};

const FormatWriter& writer(Format format) { return kWriters.at(static_cast<size_t>(format)); }

/// Locks the folder until the process ends. The lock is on models/, since an update of expectations
/// locks the folder that holds them, which may be this one.
void hold(const fs::path& folder) {
  static std::mutex mutex;
  static std::map<fs::path, FolderLock> held;
  const std::scoped_lock guard(mutex);
  const fs::path models = fs::canonical(folder / "models");
  if (held.try_emplace(models, models).first->second.take()) return;
  throw UsageError{
      fmt::format("another gradparity is writing in {}: wait for it, or choose another --out",
                  folder.string())};
}

void claim_folder(const fs::path& folder) {
  if (folder.empty()) throw UsageError{"the folder for the report has an empty name"};
  for (const FormatWriter& writer : kWriters) {
    if (writer.in_every_run) claim_file(folder / writer.file);
  }
  fs::create_directories(folder / "models");
  hold(folder);
}

void remove_model_files(const FormatWriter& format, const fs::path& folder,
                        const std::set<std::string>& kept) {
  for (const fs::path& file : fs::directory_iterator(folder / "models")) {
    const std::string stem = file.stem();
    if (file.extension() == fs::path(format.file).extension() && is_model_stem(stem) &&
        !kept.contains(stem) && generated(file)) {
      fs::remove(file);
    }
  }
}

void remove_format(const FormatWriter& format, const fs::path& folder) {
  if (generated(folder / format.file)) fs::remove(folder / format.file);
  if (format.one_model != nullptr) remove_model_files(format, folder, {});
}

void write(const FormatWriter& format, const Report& report, const fs::path& folder) {
  claim_file(folder / format.file);
  fs::create_directories(format.one_model != nullptr ? folder / "models" : folder);
  replace_file(folder / format.file, format.whole(report));
  if (format.one_model == nullptr) return;
  const std::vector<std::string> stems = model_stems(report);
  for (size_t i = 0; i < stems.size(); ++i) {
    const fs::path file = (folder / "models" / stems[i]) += fs::path(format.file).extension();
    claim_file(file);
    replace_file(file, format.one_model(report, report.models[i]));
  }
  remove_model_files(format, folder, {stems.begin(), stems.end()});
}

template <class Act>
void writing(const fs::path& folder, Act&& act) {
  try {
    act();
  } catch (const fs::filesystem_error& error) {
    throw UsageError{
        fmt::format("cannot write in {}: {}", folder.string(), error.code().message())};
  }
}

}  // namespace

std::string render(const Report& report, Format format) { return writer(format).whole(report); }

std::string_view file_name(Format format) { return writer(format).file; }

void prepare_folder(const fs::path& folder) {
  writing(folder, [&] {
    claim_folder(folder);
    // Replacing first proves that the folder can be written while the old report is still whole.
    const fs::path probe = folder / file_name(Format::json);
    replace_file(probe, kGeneratedMark);
    for (const FormatWriter& writer : kWriters) remove_format(writer, folder);
    write_scripts({}, folder);
  });
}

void write_folder(const Report& report, const fs::path& folder) {
  writing(folder, [&] {
    claim_folder(folder);
    // The others can be made again from report.json, so it goes first.
    const FormatWriter& first = writer(Format::json);
    write(first, report, folder);
    write_scripts(report, folder);
    for (const FormatWriter& writer : kWriters) {
      if (&writer != &first && (writer.in_every_run || generated(folder / writer.file))) {
        write(writer, report, folder);
      }
    }
  });
}

fs::path write_format(const Report& report, Format format, const fs::path& folder) {
  writing(folder, [&] {
    write(writer(format), report, folder);
    // Its pages link to the scripts.
    if (format == Format::html) write_scripts(report, folder);
  });
  return folder / file_name(format);
}

Report read_folder(const fs::path& path) {
  std::error_code unreadable;  // Json::read tells the reason.
  const bool folder = fs::is_directory(path, unreadable);
  const fs::path file = folder ? path / file_name(Format::json) : path;
  if (folder && !fs::exists(file, unreadable) && !unreadable) {
    throw UsageError{fmt::format("{} has no report.json: no run has ended there", path.string())};
  }
  return report_from_json(Json::read(file, kReportSizeLimit));
}

}  // namespace gradparity
