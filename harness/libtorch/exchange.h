#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "recording/host.h"
#include "schedule/channel.h"

namespace gradparity::native {

/// Passes bytes between the ranks of a trial, through the file that they share. torch ships no
/// headers for Gloo, and its FileStore polls, which would take longer than a step.
class Exchange {
 public:
  explicit Exchange(const Rank& rank);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  /// Waits for every rank to call it, and gives what each gave. Throws if their sizes differ.
  std::vector<std::string> gather(std::string_view own);

  const Rank rank;

 private:
  struct Header;

  void meet();

  Fd file_;
  Header* header_ = nullptr;
  uint32_t meetings_ = 0;
};

}  // namespace gradparity::native
