#include "cases/shard.h"

#include <fmt/core.h>

#include <charconv>
#include <cstdlib>
#include <map>

namespace gradparity {
namespace {

std::optional<int> whole_number(std::string_view text) {
  int value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || stop != text.data() + text.size() || value < 0) return std::nullopt;
  return value;
}

std::optional<int> slurm_variable(std::string_view suffix) {
  const std::string variable = fmt::format("SLURM_ARRAY_TASK_{}", suffix);
  const char* text = std::getenv(variable.c_str());
  if (text == nullptr || *text == '\0') return std::nullopt;
  if (const auto value = whole_number(text)) return value;
  throw UsageError{fmt::format("{} is '{}', not a whole number", variable, text)};
}

/// Leaves out what may differ between the machines of one run: paths of options, and the timeout.
std::string plan_digest(const std::vector<Request>& requests) {
  std::string plan;
  for (const Request& request : requests) {
    const Options& options = request.options;
    plan += fmt::format("{}\n{} {} {} {} {} {}", request.subject, name(options.device),
                        name(options.size), options.pretrained, options.seed, options.ranks,
                        options.deepspeed_config.empty());
    if (options.batches > 0) plan += fmt::format(" {}", options.batches);
    plan += options.compile_backend;
    for (const Mode& mode : request.modes) plan += ' ' + label(mode);
    plan += '\n';
  }
  return stable_digest(plan);
}

}  // namespace

Shard parse_shard(std::string_view text) {
  const size_t slash = text.find('/');
  const auto index = whole_number(text.substr(0, slash));
  const auto count = whole_number(slash == std::string_view::npos ? "" : text.substr(slash + 1));
  if (!index || !count || *count == 0) {
    throw UsageError{fmt::format("--shard takes I/N, such as 2/4, not '{}'", text)};
  }
  if (*index < 1 || *index > *count) {
    throw UsageError{fmt::format("--shard {0}: shards count from 1/{1} to {1}/{1}", text, *count)};
  }
  return {*index, *count};
}

std::optional<Shard> slurm_shard() {
  const auto id = slurm_variable("ID");
  if (!id) return std::nullopt;
  const auto first = slurm_variable("MIN");
  const auto last = slurm_variable("MAX");
  const auto count = slurm_variable("COUNT");
  if (!first || !count) {
    throw UsageError{
        "SLURM_ARRAY_TASK_ID is set without SLURM_ARRAY_TASK_MIN and SLURM_ARRAY_TASK_COUNT: give "
        "--shard I/N"};
  }
  const int step = std::max(1, slurm_variable("STEP").value_or(1));
  const int offset = *id - *first;
  const bool even = !last || *last - *first == (int64_t{*count} - 1) * step;
  if (!even || offset < 0 || offset % step != 0 || offset / step >= *count) {
    throw UsageError{fmt::format(
        "the {} task ids of this Slurm array are not evenly spaced, so task {} has no clear "
        "shard: give --shard I/N",
        *count, *id)};
  }
  return Shard{offset / step + 1, *count};
}

Share take_shard(std::vector<Request>& requests, Shard shard) {
  std::map<std::string, int> owners;
  for (const Request& request : requests) owners.emplace(request.subject, 0);
  int assigned = 0;
  for (auto& [subject, owner] : owners) owner = assigned++ % shard.count + 1;

  Share share{.shard = shard, .plan = plan_digest(requests)};
  std::vector<Request> kept;
  for (size_t place = 0; place < requests.size(); ++place) {
    if (owners.at(requests[place].subject) != shard.index) continue;
    share.places.push_back(static_cast<int>(place));
    share.cases += static_cast<int>(requests[place].modes.size());
    kept.push_back(std::move(requests[place]));
  }
  requests = std::move(kept);
  return share;
}

std::string stable_digest(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a; std::hash differs between standard libraries.
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

}  // namespace gradparity
