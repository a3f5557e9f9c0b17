#include "reports/diff.h"
#include "reports/merge.h"
#include "samples.h"

namespace gradparity {
namespace {

std::vector<NamedReport> shards(const Report& whole, int count) {
  std::vector<NamedReport> parts;
  for (int index = 1; index <= count; ++index) {
    std::vector<Request> requests;
    requests.reserve(whole.models.size());
    for (const ModelResult& model : whole.models) requests.push_back({model.subject, expand({})});
    const Share share = take_shard(requests, {index, count});
    Report part{whole.environment, {}, share};
    for (const int place : share.places) part.models.push_back(whole.models.at(place));
    parts.push_back({"s" + std::to_string(index), part});
  }
  return parts;
}

class Merge : public testing::Test {
 protected:
  std::mt19937 random{1};
  Report whole = random_report(random, "ebdacb");
  std::vector<NamedReport> parts = shards(whole, 3);
};

TEST_F(Merge, AnyNumberOfShardsInAnyOrderGivesTheWholeRun) {
  for (int count = 1; count <= 7; ++count) {
    parts = shards(whole, count);
    std::ranges::shuffle(parts, random);
    EXPECT_EQ(merge(parts), whole) << count;
  }
}

TEST_F(Merge, RefusesAGap) {
  parts.erase(parts.begin() + 1);
  EXPECT_REFUSED(merge(parts), "shard 2/3 is missing");
}

TEST_F(Merge, RefusesADuplicate) {
  parts.push_back({"again", parts[0].report});
  EXPECT_REFUSED(merge(parts), "s1 and again are both shard 1/3");
}

TEST_F(Merge, RefusesAShardThatWasCutShort) {
  parts[2].report.models[0].cases.pop_back();
  EXPECT_REFUSED(merge(parts), "s3 is incomplete");
}

TEST_F(Merge, RefusesMixedEnvironments) {
  parts[1].report.environment["peft"] = "0.18";
  EXPECT_REFUSED(merge(parts), "peft is absent in s1 and 0.18 in s2");
}

TEST_F(Merge, RefusesShardsOfOtherRuns) {
  parts[1] = shards(random_report(random, "ebdacf"), 3)[1];
  EXPECT_REFUSED(merge(parts), "different subjects, modes or options");
  parts[1] = shards(whole, 4)[1];
  EXPECT_REFUSED(merge(parts), "s1 is one of 3 shards, and s2 is one of 4");
  parts[1] = {"all", whole};
  EXPECT_REFUSED(merge(parts), "s1 is a shard, and all is a whole run");
}

TEST_F(Merge, JoinsWholeRunsThatShareNoCase) {
  const NamedReport none{"none", report_of({frozen("a", {{"parallel", "none"}})})};
  const NamedReport ddp{"ddp", report_of({frozen("a", {{"parallel", "ddp"}}), passing("b")})};
  EXPECT_EQ(merge({none, ddp}), report_of({frozen("a"), passing("b")}));
  EXPECT_REFUSED(merge({none, none}), "both have a in the mode");
}

TEST(Diff, TellsWhatBrokeAndWhatWasMendedOncePerModel) {
  const Report before = report_of({passing("a"), frozen("b"), frozen("same")});
  Report after = report_of({frozen("same"), passing("b"), frozen("a")});
  after.environment["torch"] = "2.14.0";
  const Diff changes = diff(before, after);
  EXPECT_EQ(exit_status(changes), 1);
  EXPECT_EQ(diff_text(changes, false), R"(torch: 2.13.0 -> 2.14.0

broke
  a: pass -> fail (frozen-inputs: missing_grad)
    in 10 cases: reentrant, lora
    48 gradients are missing
    reproduce: gradparity run a --checkpoint reentrant --precision fp32 --tuning lora --parallel none

fixed
  b: fail (frozen-inputs: missing_grad) -> pass
    in 10 cases: reentrant, lora

120 cases judged in both runs; 10 broke, 10 fixed
)");
}

TEST(Diff, AFailureThatCanNoLongerBeJudgedIsNotMended) {
  const Report before = report_of({frozen("a")});
  const auto after = [&](Status status, const std::vector<Cause>& causes = {}) {
    Report report = before;
    set(report.models[0].cases[10], status, causes);
    const Diff changes = diff(before, report);
    return std::pair{changes.changes.at(0).shift, exit_status(changes)};
  };
  EXPECT_EQ(after(Status::pass), std::pair(Shift::fixed, 0));
  EXPECT_EQ(after(Status::error), std::pair(Shift::lost, 3));
  EXPECT_EQ(after(Status::unsupported), std::pair(Shift::lost, 3));
  EXPECT_EQ(after(Status::fail, {Cause::unknown}), std::pair(Shift::changed_cause, 1));
}

TEST(Diff, AFailureWithAFurtherKindOfFindingHasChanged) {
  const Report before = report_of({frozen("a")});
  Report after = before;
  after.models[0].cases[10].findings.push_back(
      {.kind = Kind::wrong_grad, .cause = Cause::frozen_inputs});
  EXPECT_EQ(exit_status(diff(before, after)), 1);
}

TEST(Diff, AnAsConfiguredCasePairsWithTheFlavourThatItRan) {
  const Report before = report_of({frozen("a", {{"checkpoint", "reentrant"}})});
  Report after = before;
  for (CaseResult& result : after.models[0].cases) {
    result.mode.checkpoint = Checkpoint::as_configured;
    result.flavours = {Checkpoint::reentrant};
  }
  EXPECT_EQ(diff_text(diff(before, after), false),
            "20 cases judged in both runs; no result changed\n");
}

TEST(Diff, ANewModelCountsByItsResultAndNothingInCommonIsNoPass) {
  const Report old = report_of({passing("a")});
  EXPECT_EQ(exit_status(diff(old, report_of({passing("a"), passing("b")}))), 0);
  EXPECT_EQ(exit_status(diff(old, report_of({passing("a"), frozen("b")}))), 1);
  EXPECT_EQ(exit_status(diff(old, report_of({passing("b")}))), 3);
}

TEST(Diff, ARunEqualsItself) {
  std::mt19937 random(1);
  const Report report = random_report(random, "aba");
  EXPECT_TRUE(diff(report, report).changes.empty());
  EXPECT_EQ(exit_status(diff(report, report)), 0);
}

}  // namespace
}  // namespace gradparity
