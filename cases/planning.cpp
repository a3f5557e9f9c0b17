#include "cases/planning.h"

#include "cases/deepspeed.h"
#include "cases/known.h"
#include "cases/subject.h"

namespace gradparity {
namespace {

Request request_for(const KnownFailure& known, const Axes& axes, Options options) {
  if (known.device != Device::cpu) options.device = known.device;
  return {"case:" + known.name, modes_of(known, axes), options};
}

}  // namespace

std::vector<Request> requests_for(const std::string& subject, const Axes& axes,
                                  const Options& options) {
  const SubjectName parsed = parse_subject(subject);
  // A command brings its own precision, adapters and wrapper, so no axis applies to it.
  if (parsed.source == Source::command) return {{subject, {{Checkpoint::as_configured}}, options}};
  if (parsed.source == Source::known) {
    if (parsed.place != "all") return {request_for(known_failure(parsed.place), axes, options)};
    std::vector<Request> all;
    for (const KnownFailure& known : known_failures())
      all.push_back(request_for(known, axes, options));
    return all;
  }
  Request request{subject, expand(with_deepspeed_defaults(axes, options.deepspeed_json)), options};
  mark_defaulted(request, axes);
  return {request};
}

void mark_defaulted(Request& request, const Axes& given) {
  const DefaultedAxes defaulted{!given.contains("checkpoint"), !given.contains("tuning"),
                                !given.contains("parallel")};
  for (const Mode& mode : request.modes) request.defaulted.emplace(mode, defaulted);
}

std::vector<Mode> modes_for(const Request& request, const Configuration& subject) {
  std::vector<Mode> modes;
  const auto add = [&](const Mode& mode) {
    if (!std::ranges::contains(modes, mode)) modes.push_back(mode);
  };
  for (const Mode& mode : request.modes) {
    const auto [first, end] = request.defaulted.equal_range(mode);
    if (first == end) add(mode);
    for (auto entry = first; entry != end; ++entry) {
      const DefaultedAxes& defaulted = entry->second;
      const bool own_ranks = subject.makes_process_group;
      if (defaulted.tuning && (subject.has_adapters || own_ranks) && mode.tuning != Tuning::full)
        continue;
      // A DeepSpeed config chooses its wrapper, so that one stays.
      if (defaulted.parallel && own_ranks && mode.parallel == Parallel::ddp) continue;
      const bool torch_flavour =
          mode.checkpoint == Checkpoint::reentrant || mode.checkpoint == Checkpoint::non_reentrant;
      const bool configured = defaulted.checkpoint && subject.checkpointing_on && torch_flavour;
      if (configured) add(with_checkpoint(mode, Checkpoint::as_configured));
      if (!configured || subject.needs_enabling) add(mode);
    }
  }
  return modes;
}

}  // namespace gradparity
