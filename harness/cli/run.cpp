#include "run.h"

#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "cases/shard.h"
#include "cases/subject.h"
#include "commands.h"
#include "conclude.h"
#include "console.h"
#include "journal.h"
#include "plan.h"
#include "reports/folder.h"
#include "reports/totals.h"
#include "schedule/torchrun.h"
#include "watch.h"

namespace gradparity::cli {
namespace {

std::optional<Shard> shard_of(const Arguments& arguments) {
  if (arguments.has(kSingleCommand)) return {};
  return arguments.has("shard") ? parse_shard(arguments.text("shard")) : slurm_shard();
}

pid_t command_parent = -1;
bool can_resume = true;

/// Workers and ranks end by themselves when this process is gone. A training command's files must
/// be back before that, since the user's next command may read them.
void stop_on_signal(int signal) {
  if (command_parent > 0 && kill(command_parent, SIGTERM) == 0) waitpid(command_parent, nullptr, 0);
  const std::string_view text =
      can_resume ? "\ngradparity: stopped; the same command with --resume finishes the run\n"
                 : "\ngradparity: stopped\n";
  [[maybe_unused]] const auto written = write(STDERR_FILENO, text.data(), text.size());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

/// Runs the cases that the journal does not have yet. Gives the lines about bad subjects.
std::vector<std::string> run_the_rest(const std::vector<Request>& requests, int workers,
                                      Hosts& hosts, Journal& journal, Watch& watch) {
  std::vector<Job> jobs;
  for (size_t i = 0; i < requests.size(); ++i) {
    jobs.push_back({requests[i], &hosts.parent(requests[i])});
    for (const CaseResult& result : journal.saved()[i].cases) jobs[i].done.push_back(result.mode);
  }
  const Listener listener{.sources =
                              [&](const std::vector<std::string>& files) {
                                journal.add_sources(files);
                                watch.add(files);
                              },
                          .result = std::bind_front(&Journal::add_result, &journal)};
  return run_with_progress(jobs, workers > 0 ? workers : affordable_workers(jobs), listener)
      .bad_subjects;
}

std::vector<ModelResult> in_order(std::vector<ModelResult> models,
                                  const std::vector<Request>& requests) {
  for (size_t i = 0; i < models.size(); ++i) {
    // An as-configured case that was not planned takes the place of the variants that it replaces.
    const std::vector<Mode>& planned = requests[i].modes;
    std::ranges::sort(models[i].cases, {}, [&](const CaseResult& result) {
      const auto place = std::ranges::find(planned, result.mode);
      if (place != planned.end()) return std::pair{place, 1};
      return std::pair{
          std::ranges::find(planned, with_checkpoint(result.mode, Checkpoint::reentrant)), 0};
    });
  }
  return models;
}

int run_once(const Arguments& arguments, const Conclusion& conclusion, Hosts& hosts, Watch& watch) {
  const std::optional<Shard> shard = shard_of(arguments);
  // Under torchrun all ranks run the cases in the same order, at the same time.
  const std::optional<Rank> rank = torchrun_rank();
  const auto workers = static_cast<int>(rank ? 1 : arguments.integer("jobs", 0, 1, 4096));
  watch.begin_run();
  std::vector<Request> requests = plan(arguments.operands, arguments, hosts);
  watch.add(arguments.operands);
  watch.add(named_files(requests));
  Report report = new_report(options_of(arguments));
  // Before the split, so that every shard records the same environment.
  hosts.warm(requests, report.environment);
  if (shard) report.share = take_shard(requests, *shard);

  if (rank && rank->index > 0) {
    // torchrun ends every rank once one fails, so rank 0 alone reports and gives the status.
    std::vector<Job> jobs;
    jobs.reserve(requests.size());
    for (const Request& request : requests) jobs.push_back({request, &hosts.parent(request)});
    run_jobs(jobs, workers, {});
    return 0;
  }
  prepare_folder(conclusion.folder());
  Journal journal(conclusion.folder(), requests, report.environment, arguments.has("resume"));
  can_resume = !arguments.has("watch") && !arguments.has(kSingleCommand);
  for (const Request& request : requests) {
    if (request.subject.starts_with(kCommandPrefix)) command_parent = hosts.parent(request).pid();
  }
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, stop_on_signal);
  const std::vector<std::string> bad = run_the_rest(requests, workers, hosts, journal, watch);
  if (arguments.has("watch") && !watch.changed().empty()) return 3;
  report.models = in_order(journal.saved(), requests);
  if (report.share) report.share->cases = static_cast<int>(total(count_cases(report)));
  const int status = bad.empty() || bad.size() < requests.size() ? conclusion.publish(report) : 2;
  journal.remove();
  std::fflush(stdout);
  for (const std::string& line : bad) print_error(line);
  return bad.empty() ? status : 2;
}

}  // namespace

int run_subjects(const Arguments& arguments) {
  if (arguments.has("watch") && arguments.has("resume")) {
    throw UsageError{"--watch runs everything again on each save, so it takes no --resume"};
  }
  if (torchrun_rank() && (arguments.has("watch") || arguments.has("resume"))) {
    throw UsageError{
        "under torchrun every rank runs every case once, so it takes no --watch or --resume"};
  }
  const Conclusion conclusion(arguments);
  Hosts hosts(arguments.program);
  if (arguments.has("host"))
    hosts.adopt(static_cast<int>(arguments.integer("host", 0, 3, INT32_MAX)));
  Watch watch;
  const int status = run_once(arguments, conclusion, hosts, watch);
  while (arguments.has("watch")) {
    if (watch.changed().empty()) fmt::print("Watching for saves. Ctrl-C ends it.\n");
    std::fflush(stdout);
    hosts.restart_if_loaded(watch.wait());
    try {
      run_once(arguments, conclusion, hosts, watch);
    } catch (const UsageError& error) {
      print_error(error.what());
    }
  }
  return status;
}

Report new_report(const Options& options) {
  return {{{"gradparity", GRADPARITY_VERSION},
           {"device", std::string(name(options.device))},
           {"seed", std::to_string(options.seed)}}};
}

Schedule run_with_progress(const std::vector<Job>& jobs, int workers, const Listener& listener) {
  size_t total = 0;
  for (const Job& job : jobs) {
    total += std::ranges::count_if(job.request.modes, [&](const Mode& mode) {
      return !std::ranges::contains(job.done, mode);
    });
  }
  ProgressDisplay progress(total);
  const auto show = [&](size_t job, const ModelResult& model, const CaseResult& result) {
    listener.result(job, model, result);
    progress.add(model.subject, result);
  };
  return run_jobs(
      jobs, workers,
      {listener.sources, [&](const Configuration&, int more) { progress.add_to_total(more); }, show,
       [&](const std::string& text) { progress.show_activity(text); }});
}

Command run_command() {
  std::vector<Flag> flags = plan_flags();
  for (Flag& flag : Conclusion::flags()) flags.push_back(std::move(flag));
  flags.insert(
      flags.end(),
      {{"jobs", "N", "subjects checked at a time (default: as cores and memory allow)"},
       {"shard", "I/N", "run part I of N, from 1 (default: the task of a Slurm array)"},
       {"resume", "", "finish the run that was cut short in that folder"},
       {"watch", "", "run again whenever a subject's code is saved"},
       {"host", "FD", "for the Python API: the socket of a host that holds a live model"}});
  return {"run", "SUBJECT...", "Check subjects with and without checkpointing", 1, kAnyNumber,
          flags, run_subjects};
}

}  // namespace gradparity::cli
