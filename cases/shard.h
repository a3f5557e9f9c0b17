#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cases/request.h"

namespace gradparity {

/// Part `index` of `count`, counted from 1.
struct Shard {
  int index = 1;
  int count = 1;

  bool operator==(const Shard&) const = default;
};

/// Reads "I/N". Throws UsageError.
Shard parse_shard(std::string_view text);

/// This task of a Slurm job array, or nothing outside one. Throws UsageError for an array whose
/// ids are not evenly spaced, such as a rerun of some tasks.
std::optional<Shard> slurm_shard();

/// What one shard was given. A report keeps it, so that merge can prove that nothing is missing.
struct Share {
  Shard shard;
  std::string plan;         ///< A digest of the whole run's subjects, modes and options.
  std::vector<int> places;  ///< Where each of its requests stands in the whole run, from 0.
  int cases = 0;            ///< The number of cases in those requests.

  bool operator==(const Share&) const = default;
};

/// Removes the requests of the other shards; the rest keep their order. Subjects are assigned
/// round-robin by name, so shards are even and the split depends only on the names.
Share take_shard(std::vector<Request>& requests, Shard shard);

/// Sixteen hexadecimal digits that are the same on every machine and in every release.
std::string stable_digest(std::string_view text);

}  // namespace gradparity
