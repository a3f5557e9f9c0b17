#include "run.h"

#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ranges>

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
#include "since.h"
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

/// What lasts through all runs of --watch.
struct Lasting {
  explicit Lasting(const std::string& program) : hosts(program), inspectors(hosts) {}

  Hosts hosts;
  Inspectors inspectors;
  Watch watch;
  std::string earlier;  ///< The report from which results are taken over; empty for none.
};

/// A file that changed during the run is left out, since the subject itself may be writing it.
void watch_project_files(const std::vector<Dependency>& dependencies, const Roots& roots,
                         Watch& watch) {
  for (const Dependency& one : dependencies) {
    if ((one.use == Use::read || one.use == Use::imported) && !one.unsettled &&
        one.name.starts_with(Roots::kProject) &&
        std::filesystem::is_regular_file(roots.local(one.name)))
      watch.add({roots.local(one.name)});
  }
}

/// Those of the results that were taken over, since no process of theirs will report them.
void watch_earlier_files(const TakenOver& taken, const std::vector<Request>& requests,
                         Lasting& lasting) {
  std::set<std::string> watched;
  for (const size_t index : std::views::keys(taken.models)) {
    for (const auto& id : taken.entries.at(index).groups) {
      if (watched.insert(id).second)
        watch_project_files(taken.record.group(id), lasting.inspectors.of(requests[index]).roots(),
                            lasting.watch);
    }
  }
}

/// Runs the cases of the `remaining` requests that the journal does not have yet. Gives the lines
/// about bad subjects.
std::vector<std::string> run_the_rest(const std::vector<Request>& requests,
                                      const std::vector<size_t>& remaining, int workers,
                                      Journal& journal, Lasting& lasting) {
  const Inspector::Time start = std::chrono::system_clock::now();
  std::vector<Job> jobs;
  for (const size_t i : remaining) {
    Job& job = jobs.emplace_back(requests[i], &lasting.hosts.parent(requests[i]));
    for (const CaseResult& result : journal.saved()[i].cases) job.done.push_back(result.mode);
    journal.add_accesses(i, lasting.inspectors.first_accesses(requests[i]), start);
  }
  const Listener listener{
      .sources = std::bind_front(&Watch::add, &lasting.watch),
      .result =
          [&](size_t job, const ModelResult& model, const CaseResult& result) {
            journal.add_parent(remaining[job], *jobs[job].parent);
            journal.add_result(remaining[job], model, result);
          },
      .accesses =
          [&](size_t job, const std::vector<Access>& accesses) {
            watch_project_files(journal.add_accesses(remaining[job], accesses, start),
                                lasting.inspectors.of(jobs[job].request).roots(), lasting.watch);
          }};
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

int run_once(const Arguments& arguments, const Conclusion& conclusion, Lasting& lasting) {
  Hosts& hosts = lasting.hosts;
  Watch& watch = lasting.watch;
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
  if (shard) {
    hosts.warm(requests, report.environment);
    report.share = take_shard(requests, *shard);
  }
  const TakenOver taken = lasting.earlier.empty()
                              ? TakenOver{}
                              : take_over(lasting.earlier, requests, lasting.inspectors);
  for (const std::string& reason : taken.reasons) print_error(reason);
  std::vector<size_t> remaining;
  std::vector<Request> to_run;
  for (size_t i = 0; i < requests.size(); ++i) {
    if (taken.models.contains(i)) continue;
    remaining.push_back(i);
    to_run.push_back(requests[i]);
  }
  if (!shard) hosts.warm(to_run, report.environment);
  for (const auto& entry : std::views::values(taken.entries))
    add_versions(report.environment, entry.versions);

  if (rank && rank->index > 0) {
    // torchrun ends every rank once one fails, so rank 0 alone reports and gives the status.
    std::vector<Job> jobs;
    jobs.reserve(requests.size());
    for (const Request& request : requests) jobs.push_back({request, &hosts.parent(request)});
    run_jobs(jobs, workers, {});
    return 0;
  }
  prepare_folder(conclusion.folder());
  Journal journal(conclusion.folder(), requests, report.environment, lasting.inspectors,
                  arguments.has("resume"));
  for (const auto& [index, model] : taken.models) {
    // A resumed run may have results of its own.
    if (journal.saved()[index].cases.empty()) journal.add_earlier(index, model, taken.record);
  }
  if (arguments.has("watch")) watch_earlier_files(taken, requests, lasting);
  can_resume = !arguments.has("watch") && !arguments.has(kSingleCommand);
  for (const Request& request : requests) {
    if (request.subject.starts_with(kCommandPrefix)) command_parent = hosts.parent(request).pid();
  }
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, stop_on_signal);
  const std::vector<std::string> bad = run_the_rest(requests, remaining, workers, journal, lasting);
  if (arguments.has("watch") && !watch.changed().empty()) return 3;
  report.models = in_order(journal.saved(), requests);
  if (report.share) report.share->cases = static_cast<int>(total(count_cases(report)));
  const int status = bad.empty() || bad.size() < requests.size() ? conclusion.publish(report) : 2;
  journal.finish(report.models);
  if (arguments.has("watch")) lasting.earlier = conclusion.folder();
  std::fflush(stdout);
  for (const std::string& line : bad) print_error(line);
  return bad.empty() ? status : 2;
}

}  // namespace

int run_subjects(const Arguments& arguments) {
  if (arguments.has("watch") && arguments.has("resume")) {
    throw UsageError{"--watch starts a new run on each save, so it takes no --resume"};
  }
  if (torchrun_rank() &&
      (arguments.has("watch") || arguments.has("resume") || arguments.has("since"))) {
    throw UsageError{
        "under torchrun every rank runs every case once, so it takes no --watch, --resume or "
        "--since"};
  }
  const Conclusion conclusion(arguments);
  if (arguments.has("since") && arguments.text("since").empty())
    throw UsageError{"--since needs the folder of an earlier report"};
  Lasting lasting(arguments.program);
  lasting.earlier = arguments.text("since");
  Watch& watch = lasting.watch;
  if (arguments.has("host"))
    lasting.hosts.adopt(static_cast<int>(arguments.integer("host", 0, 3, INT32_MAX)));
  const int status = run_once(arguments, conclusion, lasting);
  while (arguments.has("watch")) {
    if (watch.changed().empty()) fmt::print("Watching for saves. Ctrl-C ends it.\n");
    std::fflush(stdout);
    lasting.hosts.restart_if_loaded(watch.wait());
    try {
      run_once(arguments, conclusion, lasting);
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
       [&](const std::string& text) { progress.show_activity(text); }, listener.accesses});
}

Command run_command() {
  std::vector<Flag> flags = plan_flags();
  for (Flag& flag : Conclusion::flags()) flags.push_back(std::move(flag));
  flags.insert(
      flags.end(),
      {{"jobs", "N", "subjects checked at a time (default: as cores and memory allow)"},
       {"shard", "I/N", "run part I of N, from 1 (default: the task of a Slurm array)"},
       {"resume", "", "finish the run that was cut short in that folder"},
       {"since", "DIR", "take over from that report each subject for which nothing has changed"},
       {"watch", "", "run again whenever a subject's code is saved"},
       {"host", "FD", "for the Python API: the socket of a host that holds a live model"}});
  return {"run", "SUBJECT...", "Check subjects with and without checkpointing", 1, kAnyNumber,
          flags, run_subjects};
}

}  // namespace gradparity::cli
