#include "run.h"

#include "cases/shard.h"
#include "commands.h"
#include "conclude.h"
#include "console.h"
#include "plan.h"
#include "reports/folder.h"

namespace gradparity::cli {
namespace {

std::optional<Shard> shard_of(const Arguments& arguments) {
  return arguments.has("shard") ? parse_shard(arguments.text("shard")) : slurm_shard();
}

int run(const Arguments& arguments) {
  const Conclusion conclusion(arguments);
  const std::optional<Shard> shard = shard_of(arguments);
  const auto workers = static_cast<int>(arguments.integer("jobs", usable_cores(), 1, 4096));
  const Options options = options_of(arguments);
  Hosts hosts(arguments.program);
  std::vector<Request> requests = plan(arguments.operands, arguments, hosts);

  Report report = new_report(options);
  // Before the split, so that every shard records the same environment.
  hosts.warm(requests, report.environment);
  if (shard) report.share = take_shard(requests, *shard);
  std::vector<Job> jobs;
  jobs.reserve(requests.size());
  for (const Request& request : requests) jobs.push_back({request, &hosts.parent(request)});

  prepare_folder(conclusion.folder());
  Schedule done = run_with_progress(jobs, workers);
  report.models = std::move(done.models);
  if (done.bad_subjects.empty()) return conclusion.publish(report);
  if (done.bad_subjects.size() < requests.size()) conclusion.publish(report);
  for (const std::string& line : done.bad_subjects) complain(line);
  return 2;
}

}  // namespace

Report new_report(const Options& options) {
  return {{{"gradparity", GRADPARITY_VERSION},
           {"device", std::string(name(options.device))},
           {"seed", std::to_string(options.seed)}}};
}

Schedule run_with_progress(const std::vector<Job>& jobs, int workers) {
  size_t total = 0;
  for (const Job& job : jobs) total += job.request.modes.size();
  ProgressDisplay progress(total);
  return run_jobs(jobs, workers, [&](const std::string& subject, const CaseResult& one) {
    progress.add(subject, one);
  });
}

Command run_command() {
  std::vector<Flag> flags = plan_flags();
  for (Flag& flag : Conclusion::flags()) flags.push_back(std::move(flag));
  flags.insert(flags.end(),
               {{"jobs", "N", "subjects checked at a time (default: as cores and memory allow)"},
                {"shard", "I/N", "run part I of N, from 1 (default: the task of a Slurm array)"}});
  return {"run", "SUBJECT...", "Check subjects with and without checkpointing", 1, kAnyNumber,
          flags, run};
}

}  // namespace gradparity::cli
