#include "schedule/scheduler.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <atomic>
#include <climits>
#include <csignal>
#include <fstream>

#include "cases/matrix.h"
#include "schedule/serve.h"
#include "scripted_host.h"

namespace gradparity {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using enum Status;

/// Runs the real scheduler, warm parent, workers and ranks on a scripted host.
class Scheduling : public testing::Test {
 protected:
  Schedule run(const std::vector<std::string>& subjects, int workers = 2) {
    auto [ours, theirs] = Channel::pair();
    const pid_t pid = fork();
    if (pid == 0) {
      ours = Channel();
      serve(host, theirs.fd());
      _exit(0);
    }
    theirs = Channel();
    WarmParent parent(Fd(dup(ours.fd()), "dup"));
    std::vector<Job> jobs;
    jobs.reserve(subjects.size());
    for (const std::string& subject : subjects)
      jobs.push_back({{subject, modes, options}, &parent, done});
    Schedule schedule = run_jobs(jobs, workers, {.result = [&](auto&&...) { ++results_heard; }});
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
    return schedule;
  }

  static std::vector<Status> statuses(const ModelResult& model) {
    std::vector<Status> all(model.cases.size());
    std::ranges::transform(model.cases, all.begin(), &CaseResult::status);
    return all;
  }

  /// A counter that every fork shares.
  static std::atomic<int>& shared_counter() {
    return *new (mmap(nullptr, sizeof(std::atomic<int>), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0)) std::atomic<int>(0);
  }

  ScriptedHost host;
  std::vector<Mode> modes =
      expand({{"precision", "fp32"}, {"tuning", "full"}, {"parallel", "none"}});
  std::vector<Mode> done;
  Options options;
  int results_heard = 0;
};

TEST_F(Scheduling, ResultsKeepTheOrderOfSubjectsAndModesWithAnyNumberOfWorkers) {
  modes = expand({});
  for (const int workers : {1, 3}) {
    const Schedule schedule = run({"first", "faulty", "third"}, workers);
    ASSERT_EQ(schedule.models.size(), 3);
    for (const ModelResult& model : schedule.models) {
      EXPECT_THAT(statuses(model), Each(model.subject == "faulty" ? fail : pass));
      EXPECT_TRUE(std::ranges::equal(model.cases, modes, {}, &CaseResult::mode));
    }
    EXPECT_EQ(schedule.models[1].subject, "faulty");
  }
  EXPECT_EQ(results_heard, 2 * 3 * 40);
}

TEST_F(Scheduling, CasesThatAreDoneAreLeftOut) {
  done = {modes[0]};
  const ModelResult model = run({"a"}).models.at(0);
  ASSERT_EQ(model.cases.size(), 1);
  EXPECT_EQ(model.cases[0].mode, modes[1]);
}

TEST_F(Scheduling, ABuildThatDiesOrHangsCostsOnlyItsSubject) {
  options.timeout = 1;
  host.on_open = [](const std::string& subject) {
    if (subject == "dies") _exit(7);
    if (subject == "hangs") pause();
  };
  const Schedule schedule = run({"dies", "hangs", "healthy"});
  EXPECT_THAT(statuses(schedule.models[0]), ElementsAre(error, error));
  EXPECT_THAT(schedule.models[0].cases[0].reason, HasSubstr("exit status 7"));
  EXPECT_THAT(schedule.models[1].cases[0].reason, HasSubstr("no result after 1 s"));
  EXPECT_THAT(statuses(schedule.models[2]), ElementsAre(pass, pass));
}

TEST_F(Scheduling, ATrialThatDiesOnlyWithCheckpointingIsACrashOfItsCaseAlone) {
  host.on_begin = [](const std::string&, const Trial& trial) {
    if (trial.checkpointing && trial.mode.checkpoint == Checkpoint::reentrant) std::abort();
  };
  const ModelResult model = run({"a"}).models.at(0);
  ASSERT_THAT(statuses(model), ElementsAre(fail, pass));
  EXPECT_EQ(model.cases[0].findings.at(0).kind, Kind::crash);
}

TEST_F(Scheduling, AWorkerThatIsKilledFromOutsideIsStartedOnceMore) {
  for (const int kills : {1, 2}) {
    std::atomic<int>& builds = shared_counter();
    host.on_open = [&](const std::string&) {
      if (++builds <= kills) std::raise(SIGKILL);
    };
    EXPECT_THAT(statuses(run({"a"}, 1).models.at(0)), Each(kills == 1 ? pass : error));
    EXPECT_EQ(builds, 2);
  }
}

TEST_F(Scheduling, BadInputIsListedOnce) {
  host.on_open = [](const std::string&) {
    throw HostError({FailureKind::bad_subject, "no build"});
  };
  EXPECT_THAT(run({"a"}).bad_subjects, ElementsAre("no build"));
}

TEST_F(Scheduling, AHostThatFailsItsSelfTestPassesNothing) {
  host.sees_regions = false;
  const ModelResult model = run({"a"}).models.at(0);
  ASSERT_THAT(statuses(model), ElementsAre(error, error));
  EXPECT_THAT(model.cases[0].reason, HasSubstr("self-test"));
}

TEST(Cores, AContainersQuotaIsReadInBothFormats) {
  const auto top =
      std::filesystem::path(testing::TempDir()) / ("cgroup-" + std::to_string(getpid()));
  std::filesystem::create_directories(top / "cpu");
  EXPECT_EQ(cores_in_quota(top), INT_MAX);
  std::ofstream(top / "cpu.max") << "max 100000\n";
  EXPECT_EQ(cores_in_quota(top), INT_MAX);
  std::ofstream(top / "cpu/cpu.cfs_quota_us") << "50000\n";
  std::ofstream(top / "cpu/cpu.cfs_period_us") << "100000\n";
  EXPECT_EQ(cores_in_quota(top), 1);
  std::ofstream(top / "cpu.max") << "250000 100000\n";
  EXPECT_EQ(cores_in_quota(top), 3);
  std::filesystem::remove_all(top);
}

}  // namespace
}  // namespace gradparity
