#include "command/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <vector>

#include "command/preload/format.h"

namespace gradparity {
namespace {

namespace fs = std::filesystem;

std::string inherited(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value == nullptr || value[0] == '\0' ? otherwise : value;
}

/// Downloads and compiled kernels, which every run would otherwise fetch or build again.
std::string cache_folders(const fs::path& scratch) {
  const fs::path home = inherited("HOME", "/root");
  std::vector<fs::path> folders{scratch,         "/proc",          "/sys",
                                home / ".cache", home / ".triton", home / ".nv"};
  const passwd* user = getpwuid(getuid());
  const std::string user_name =
      inherited("LOGNAME", inherited("USER", user != nullptr ? user->pw_name : ""));
  folders.push_back(fs::temp_directory_path() / ("torchinductor_" + user_name));
  for (const char* name :
       {"XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME",
        "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"}) {
    if (!inherited(name).empty()) folders.emplace_back(inherited(name));
  }
  // A variable may name the whole of a scratch disk, and the user's results are no cache.
  const std::string project = fs::current_path() / "";
  std::string joined;
  for (const fs::path& folder : folders) {
    const std::string prefix = fs::weakly_canonical(fs::absolute(folder)) / "";
    if (!project.starts_with(prefix)) joined += prefix + ':';
  }
  return joined;
}

}  // namespace

std::map<std::string, std::string> prepare_environment(const fs::path& package,
                                                       const fs::path& scratch,
                                                       const Options& options) {
  const std::map<std::string, std::string> always{
      {journal::kFolderVariable, scratch},
      {journal::kCachesVariable, cache_folders(scratch)},
      {journal::kStartupVariable, package / "command/startup"},
      {"GRADPARITY_SEED", std::to_string(options.seed)},
      {"PYTHONUNBUFFERED", "1"},
      {"PYTHONHASHSEED", "0"},
      {"WANDB_MODE", "offline"},
      {"COMET_START_ONLINE", "0"},
      {"COMET_MODE", "offline"},
      {"NEPTUNE_MODE", "offline"},
      {"CLEARML_OFFLINE_MODE", "1"},
      {"SWANLAB_MODE", "disabled"},
      {"MLFLOW_TRACKING_URI", "sqlite:///" + (scratch / "mlflow.db").string()}};
  std::ofstream file(scratch / journal::kEnvironment);
  for (const auto& [name, value] : always) file << name << '=' << value << '\0';
  const fs::path library = scratch / journal::kLibrary;
  // The loader splits its list there, and would then run the command with nothing logged.
  if (library.string().find_first_of(" :") != std::string::npos) {
    throw std::runtime_error("TMPDIR must be a folder with no space or colon in its path");
  }
  if (!file.flush()) throw std::runtime_error("cannot write to " + scratch.string());
  fs::create_symlink(fs::canonical(package / "lib" / journal::kLibrary), library);
  return {{"LD_PRELOAD", inherited("LD_PRELOAD") + ' ' + library.string()},
          {"CUBLAS_WORKSPACE_CONFIG", inherited("CUBLAS_WORKSPACE_CONFIG", ":4096:8")}};
}

}  // namespace gradparity
