#include "reports/merge.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "reports/diff.h"
#include "reports/folder.h"
#include "reports/text.h"
#include "reports/totals.h"

namespace gradparity {
namespace {

template <class... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> cause, Values&&... values) {
  throw UsageError{"cannot merge: " +
                   one_line(fmt::format(cause, std::forward<Values>(values)...))};
}

/// A shard without a subject has loaded no library, so its environment is ignored.
std::map<std::string, std::string> one_environment(const std::vector<NamedReport>& parts) {
  const auto has_models = [](const NamedReport& part) { return !part.report.models.empty(); };
  const auto first = std::ranges::find_if(parts, has_models);
  if (first == parts.end()) return parts.front().report.environment;
  for (const NamedReport& part : parts) {
    const auto changes = environment_changes(first->report, part.report);
    if (changes.empty() || !has_models(part)) continue;
    refuse("the environments differ: {} is {} in {} and {} in {}", changes[0].key,
           changes[0].before, first->name, changes[0].after, part.name);
  }
  return first->report.environment;
}

std::vector<ModelResult> join_shards(std::vector<NamedReport>& parts) {
  const Share whole = parts.front().report.share.value_or(Share{});
  std::map<int, std::string> names;
  std::map<int, ModelResult> placed;
  for (auto& [name, report] : parts) {
    const Share share = report.share.value_or(Share{});
    const auto [index, count] = share.shard;
    if (count != whole.shard.count) {
      refuse("{} is one of {} shards, and {} is one of {}", parts.front().name, whole.shard.count,
             name, count);
    }
    if (share.plan != whole.plan) {
      refuse("{} and {} are shards of runs with different subjects, modes or options",
             parts.front().name, name);
    }
    if (!names.emplace(index, name).second) {
      refuse("{} and {} are both shard {}/{}", names.at(index), name, index, count);
    }
    const size_t cases = total(count_cases(report));
    if (report.models.size() != share.places.size() || std::cmp_not_equal(cases, share.cases)) {
      refuse("{} is incomplete: it has {} of {} models and {} of {} cases", name,
             report.models.size(), share.places.size(), cases, share.cases);
    }
    for (size_t i = 0; i < share.places.size(); ++i) {
      if (!placed.try_emplace(share.places[i], std::move(report.models[i])).second) {
        refuse("{} of {} is in another shard too", report.models[i].subject, name);
      }
    }
  }
  for (int index = 1; index <= whole.shard.count; ++index) {
    if (names.contains(index)) continue;
    refuse("shard {}/{} is missing: {} of the {} were given", index, whole.shard.count,
           names.size(), whole.shard.count);
  }
  std::vector<ModelResult> models;
  models.reserve(placed.size());
  for (auto& [place, model] : placed) models.push_back(std::move(model));
  return models;
}

std::vector<ModelResult> join_runs(std::vector<NamedReport>& parts) {
  std::map<std::pair<std::string, Mode>, const NamedReport*> owners;
  std::vector<ModelResult> models;
  for (NamedReport& part : parts) {
    const auto earlier = std::ssize(models);
    for (ModelResult& model : part.report.models) {
      bool repeats = false;  // A suite may run a case twice, with other options.
      for (const CaseResult& result : model.cases) {
        const auto [owner, fresh] = owners.emplace(std::pair{model.subject, result.mode}, &part);
        repeats |= !fresh;
        if (owner->second == &part) continue;
        refuse("{} and {} both have {} in the mode {}", owner->second->name, part.name,
               model.subject, label(result.mode));
      }
      const auto end = models.begin() + earlier;
      const auto same =
          std::ranges::find(models.begin(), end, model.subject, &ModelResult::subject);
      if (same == end || repeats) {
        models.push_back(std::move(model));
      } else {
        std::ranges::move(model.cases, std::back_inserter(same->cases));
        add_new(same->notes, model.notes);
      }
    }
  }
  return models;
}

}  // namespace

Report merge(std::vector<NamedReport> parts) {
  if (parts.empty()) refuse("no report was given");
  const auto is_shard = [](const NamedReport& part) { return part.report.share.has_value(); };
  const auto shard = std::ranges::find_if(parts, is_shard);
  const auto whole = std::ranges::find_if_not(parts, is_shard);
  if (shard != parts.end() && whole != parts.end()) {
    refuse("{} is a shard, and {} is a whole run", shard->name, whole->name);
  }
  Report merged{.environment = one_environment(parts)};
  merged.models = shard != parts.end() ? join_shards(parts) : join_runs(parts);
  return merged;
}

Report merge_folders(const std::vector<std::filesystem::path>& folders) {
  std::vector<NamedReport> parts;
  parts.reserve(folders.size());
  for (const auto& folder : folders) parts.push_back({folder.string(), read_folder(folder)});
  return merge(std::move(parts));
}

}  // namespace gradparity
