#include "schedule/scheduler.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <list>
#include <set>

#include "recording/host.h"
#include "recording/system_memory.h"

namespace gradparity {
namespace {

/// What a worker and its ranks add to the pages that they share with the warm parent.
constexpr int64_t kWorkerBytes = int64_t{1} << 30;
/// Indices of modes that one worker should run together, because they share trials.
using Unit = std::deque<size_t>;

std::deque<Unit> units_of(const std::vector<Mode>& modes) {
  const auto key = [](const Mode& m) { return std::pair{training_setup(m), m.precision}; };
  std::deque<Unit> units;
  for (size_t i = 0; i < modes.size(); ++i) {
    if (i == 0 || key(modes[i]) != key(modes[i - 1])) units.emplace_back();
    units.back().push_back(i);
  }
  return units;
}

struct Worker {
  enum class Stage { opening, replaced, surveying, checking };
  size_t job = 0;
  pid_t pid = -1;
  Channel channel;
  Capture output;
  Stage stage = Stage::opening;
  Clock::time_point deadline;  ///< For building the subject. After that the worker times itself.
  Unit unit;
};

class Scheduler {
 public:
  Scheduler(const std::vector<Job>& jobs, int workers, const Listener& listener)
      : jobs_(jobs),
        capacity_(workers),
        listener_(listener),
        modes_(jobs.size()),
        pending_(jobs.size()) {
    for (size_t job = 0; job < jobs.size(); ++job) {
      result_.models.push_back({jobs[job].request.subject});
      plan(job, jobs[job].request.modes);
    }
  }

  Schedule run() {
    for (spawn_workers(); !workers_.empty(); spawn_workers()) {
      std::vector<int> fds;
      for (const Worker& worker : workers_) {
        fds.push_back(worker.channel.fd());
        fds.push_back(worker.output.fd());
      }
      wait_readable(fds, after(0.1));
      workers_.remove_if([&](Worker& worker) { return !poll_worker(worker); });
    }
    return std::move(result_);
  }

 private:
  void plan(size_t job, std::vector<Mode> modes) {
    std::erase_if(modes,
                  [&](const Mode& mode) { return std::ranges::contains(jobs_[job].done, mode); });
    pending_[job] = units_of(modes);
    result_.models[job].cases.resize(modes.size());
    modes_[job] = std::move(modes);
  }

  /// The first survey of a subject settles the axes whose defaults depend on it.
  void replan(size_t job, const Configuration& configuration) {
    if (!surveyed_.insert(job).second) return;
    const auto planned = std::ssize(modes_[job]);
    plan(job, modes_for(jobs_[job].request, configuration));
    listener_.surveyed(configuration, static_cast<int>(std::ssize(modes_[job]) - planned));
  }

  [[nodiscard]] bool is_small(size_t job) const {
    const ModelResult& model = result_.models[job];
    return !model.model_class.empty() && model.parameters <= kLargestSmallModel;
  }

  /// A subject that no worker has started, or else the one with the most cases left to share.
  std::optional<size_t> next_job() {
    if (begun_ < jobs_.size()) return begun_++;
    std::optional<size_t> most;
    for (size_t job = 0; job < jobs_.size(); ++job) {
      if (pending_[job].empty() ||
          (!is_small(job) && std::ranges::contains(workers_, job, &Worker::job)))
        continue;
      if (!most || pending_[job].size() > pending_[*most].size()) most = job;
    }
    return most;
  }

  void spawn_workers() {
    while (std::ssize(workers_) < capacity_) {
      const auto job = next_job();
      if (!job) return;
      if (pending_[*job].empty()) continue;
      try {
        workers_.push_back(start_worker(*job));
      } catch (const ParentLost& error) {
        give_up(*job, error.what());
      }
    }
  }

  Worker start_worker(size_t job) {
    const Request& request = jobs_[job].request;
    Worker worker{job};
    auto [ours, theirs] = Channel::pair();
    worker.pid = jobs_[job].parent->fork_worker(theirs, worker.output.take_writer());
    worker.channel = std::move(ours);
    worker.deadline = after(request.options.timeout);
    const int threads =
        std::max(usable_cores() / std::min(capacity_, static_cast<int>(jobs_.size())), 1);
    Options options = request.options;
    options.loads_in_trials = starts_cuda_.contains(job);
    worker.channel.send(encode(Assignment{request.subject, options, threads}));
    if (surveyed_.contains(job)) assign(worker);
    return worker;
  }

  /// False if its subject has nothing left.
  bool assign(Worker& worker) {
    std::deque<Unit>& units = pending_[worker.job];
    if (units.empty()) return false;
    worker.unit = std::move(units.front());
    units.pop_front();
    std::vector<Mode> modes;
    for (const size_t index : worker.unit) modes.push_back(modes_[worker.job][index]);
    worker.channel.send(encode(modes));
    return true;
  }

  /// Records the result of the first case of `unit`, and removes that case from it.
  void finish_case(size_t job, Unit& unit, CaseResult result) {
    const Request& request = jobs_[job].request;
    const size_t index = unit.front();
    unit.pop_front();
    result.mode = modes_[job][index];
    result.reproduce = reproduce(request.subject, result.mode, request.options);
    listener_.result(job, result_.models[job], result);
    result_.models[job].cases[index] = std::move(result);
  }

  /// Marks each case that no worker has taken as an error.
  void give_up(size_t job, const std::string& reason) {
    for (Unit& unit : std::exchange(pending_[job], {})) {
      while (!unit.empty()) finish_case(job, unit, {.reason = reason});
    }
  }

  void on_built(size_t job, const Opened& built) {
    listener_.sources(built.sources);
    // These are known even where the host could not log its accesses.
    std::vector<Access> accesses = built.accesses;
    for (const std::string& file : built.sources) accesses.push_back({Use::imported, file});
    listener_.accesses(job, accesses);
    if (!built.bad_subject.empty() &&
        !std::ranges::contains(result_.bad_subjects, built.bad_subject))
      result_.bad_subjects.push_back(built.bad_subject);
  }

  void on_message(Worker& worker, std::string message) {
    ModelResult& model = result_.models[worker.job];
    if (worker.stage == Worker::Stage::opening) {
      const auto opened = decode<Opened>(std::move(message));
      on_built(worker.job, opened);
      if (opened.started_cuda) {
        starts_cuda_.insert(worker.job);
        worker.stage = Worker::Stage::replaced;
        return;
      }
      model.output = worker.output.take();
      worker.stage = Worker::Stage::surveying;
    } else if (worker.stage == Worker::Stage::surveying) {
      const auto found = decode<Surveyed>(std::move(message));
      if (!found.activity.empty()) return listener_.activity(found.activity);
      on_built(worker.job, found.built);
      model.model_class = found.model_class;
      model.parameters = found.parameters;
      model.notes = found.notes;
      model.config = found.config;
      replan(worker.job, found.configuration);
      worker.stage = Worker::Stage::checking;
    } else {
      auto ended = decode<CaseEnded>(std::move(message));
      listener_.accesses(worker.job, ended.accesses);
      finish_case(worker.job, worker.unit, std::move(ended.result));
    }
  }

  /// Losing a worker during the build fails the whole subject; later, only the current case. If it
  /// was `killed` from outside, the build or the case is retried once.
  void on_worker_exit(Worker& worker, const std::string& how, bool killed = false) {
    const std::string output = worker.output.take();
    const bool checking = worker.stage == Worker::Stage::checking;
    const bool retry =
        killed && retried_.emplace(worker.job, checking ? worker.unit.front() : SIZE_MAX).second;
    if (checking && !retry)
      finish_case(worker.job, worker.unit, {.reason = "its worker " + how, .output = output});
    if (!worker.unit.empty()) pending_[worker.job].push_front(worker.unit);
    if (checking || retry || worker.stage == Worker::Stage::replaced) return;
    result_.models[worker.job].output = output;
    give_up(worker.job, "it cannot be built: the process " + how);
  }

  /// False once the worker is gone.
  bool poll_worker(Worker& worker) {
    WarmParent& parent = *jobs_[worker.job].parent;
    worker.output.drain();
    while (auto message = worker.channel.poll()) {
      on_message(worker, std::move(*message));
      if (worker.stage == Worker::Stage::checking && worker.unit.empty() && !assign(worker)) {
        // A GPU's memory must be free before the next subject needs it.
        if (is_small(worker.job) && jobs_[worker.job].request.options.device != Device::cuda) {
          parent.dismiss(worker.pid);
        } else {
          parent.reap(worker.pid);
        }
        return false;
      }
    }
    if (worker.stage == Worker::Stage::opening && exhausts_memory(worker.pid)) {
      parent.reap(worker.pid);
      on_worker_exit(worker, "used up the machine's memory");
      return false;
    }
    const bool late = worker.stage == Worker::Stage::opening && Clock::now() > worker.deadline;
    if (!late && !worker.channel.closed()) return true;
    const WarmParent::Exit ended = parent.reap(worker.pid);
    on_worker_exit(
        worker,
        late ? fmt::format("gave no result after {} s", jobs_[worker.job].request.options.timeout)
             : "ended with " + ended.words,
        !late && ended.killed);
    return false;
  }

  const std::vector<Job>& jobs_;
  int capacity_;
  const Listener& listener_;
  std::vector<std::vector<Mode>> modes_;
  std::vector<std::deque<Unit>> pending_;
  std::set<size_t> surveyed_;
  std::set<size_t> starts_cuda_;  ///< The jobs whose build has done so in a worker.
  std::set<std::pair<size_t, size_t>>
      retried_;  ///< The (job, case) pairs that were retried; SIZE_MAX stands for the build.
  size_t begun_ = 0;
  std::list<Worker> workers_;
  Schedule result_;
};

}  // namespace

int affordable_workers(const std::vector<Job>& jobs) {
  const auto takes_all = [](const Job& job) {
    const Options& options = job.request.options;
    return options.size == Size::full || options.pretrained || options.device == Device::cuda;
  };
  if (std::ranges::any_of(jobs, takes_all)) return 1;
  return static_cast<int>(
      std::clamp<int64_t>(available_memory() / kWorkerBytes, 1, usable_cores()));
}

Schedule run_jobs(const std::vector<Job>& jobs, int workers, const Listener& listener) {
  return Scheduler(jobs, workers, listener).run();
}

}  // namespace gradparity
