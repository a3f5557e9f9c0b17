#include "watch.h"

#include <thread>

namespace gradparity::cli {
namespace {

namespace fs = std::filesystem;

/// Longer than a tick of the clock that stamps files.
constexpr std::chrono::milliseconds kTick{15};

std::pair<fs::file_time_type, uintmax_t> stamp(const std::string& file) {
  std::error_code absent;
  return {fs::last_write_time(file, absent), fs::file_size(file, absent)};
}

}  // namespace

Watch::Stamps Watch::now() const {
  Stamps stamps;
  for (const auto& [file, old] : stamps_) stamps[file] = stamp(file);
  return stamps;
}

void Watch::begin_run() {
  begun_ = Time::clock::now();
  stamps_ = now();
}

void Watch::add(const std::vector<std::string>& files) {
  for (const std::string& file : files) {
    auto found = stamp(file);
    if (found.first >= begun_ - kTick) found.first = Time::min();
    stamps_.try_emplace(file, found);
  }
}

std::vector<std::string> Watch::changed() const {
  std::vector<std::string> files;
  for (const auto& [file, found] : now()) {
    if (found != stamps_.at(file)) files.push_back(file);
  }
  return files;
}

std::vector<std::string> Watch::wait() const {
  Stamps last = stamps_;
  for (Stamps found = now(); found == stamps_ || found != last; found = now()) {
    last = found;
    std::this_thread::sleep_for(kTick);
  }
  return changed();
}

}  // namespace gradparity::cli
