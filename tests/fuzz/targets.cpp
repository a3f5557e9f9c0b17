#include "targets.h"

#include <cstdlib>
#include <fstream>
#include <stdexcept>

namespace gradparity::fuzz {
namespace {

struct Folder {
  Folder() {
    std::string pattern = std::filesystem::temp_directory_path() / "gradparity-fuzz-XXXXXX";
    require(mkdtemp(pattern.data()) != nullptr, "a temporary folder can be made");
    path = pattern;
  }
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
  std::filesystem::path path;
};

}  // namespace

std::vector<Target> all_targets() {
  std::vector<Target> all = text_targets();
  for (Target& target : binary_targets()) all.push_back(std::move(target));
  return all;
}

void require(bool holds, const char* property) {
  if (!holds) throw std::logic_error(std::string("it should hold that ") + property);
}

std::filesystem::path scratch_file(const std::string& name, std::string_view bytes) {
  static const Folder folder;
  // Emptying a file makes some file systems write it to the disk.
  std::filesystem::remove(folder.path / name);
  std::ofstream(folder.path / name, std::ios::binary) << bytes;
  return folder.path / name;
}

}  // namespace gradparity::fuzz
