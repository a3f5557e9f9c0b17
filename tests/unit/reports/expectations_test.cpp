#include "reports/expectations.h"

#include "cases/json_file.h"
#include "samples.h"

namespace gradparity {
namespace {

const std::string kVit =
    R"({"subject": "hf:vit", "cause": "frozen-inputs", "kinds": "missing_grad", "checkpoint": "reentrant", "tuning": "lora"})";

class Expect : public testing::Test {
 protected:
  void list(const std::string& entries) const {
    scratch.write("known.json", "{\"known\": [" + entries + "]}");
  }
  int judge(Report report) {
    apply(read_expectations(file), report);
    marks.clear();
    for (const CaseResult& result : report.models.at(0).cases) ++marks[result.expectation];
    return exit_status(report);
  }
  Scratch scratch;
  std::filesystem::path file = scratch / "known.json";
  std::map<Expectation, int> marks;
  Report vit = report_of({frozen("hf:vit")});
  CaseResult& failing = vit.models[0].cases[10];
};

TEST_F(Expect, TheStoredSampleOfSchemaOneStillOpens) {
  const Expectations stored = read_expectations(kSamples / "expectations-1.json");
  ASSERT_EQ(stored.known.size(), 2);
  EXPECT_EQ(stored.known[0].note, "reported upstream");
  EXPECT_EQ(stored.known[1].outcome.status, Status::error);
  EXPECT_EQ(stored.known[1].modes.size(), 16 * every<Parallel>().size());
  apply(stored, vit);
  EXPECT_EQ(exit_status(vit), 0);
}

TEST_F(Expect, TheStoredSampleOfSchemaTwoStillOpens) {
  const Expectations stored = read_expectations(kSamples / "expectations-2.json");
  ASSERT_EQ(stored.known.size(), 3);
  EXPECT_EQ(stored.known[1].outcome.kinds, (std::set{Kind::wrong_grad, Kind::state_drift}));
  EXPECT_EQ(stored.known[1].modes.begin()->checkpoint, Checkpoint::as_configured);
  apply(stored, vit);
  EXPECT_EQ(exit_status(vit), 0);
}

TEST_F(Expect, AKnownCauseWithAnotherKindOfFindingFailsTheRun) {
  update_expectations(file, vit);
  failing.findings.push_back({.kind = Kind::wrong_grad, .cause = Cause::frozen_inputs});
  EXPECT_EQ(judge(vit), 1);
  EXPECT_EQ(marks[Expectation::changed_kinds], 1);
  update_expectations(file, vit);
  EXPECT_EQ(judge(vit), 0);
}

TEST_F(Expect, AnEntryWithNoKindsAllowsAnyUntilAnUpdateGivesItThem) {
  list(
      R"({"subject": "hf:vit", "cause": "frozen-inputs", "checkpoint": "reentrant", "tuning": "lora", "note": "kept"})");
  Report worse = vit;
  worse.models[0].cases[10].findings.push_back(
      {.kind = Kind::crash, .cause = Cause::frozen_inputs});
  EXPECT_EQ(judge(worse), 0);
  update_expectations(file, vit);
  EXPECT_EQ(judge(worse), 1);
  ASSERT_EQ(read_expectations(file).known.size(), 1);
  EXPECT_EQ(read_expectations(file).known[0].note, "kept");
}

TEST_F(Expect, AnEntryForAFlavourHoldsForAnAsConfiguredCaseThatRanIt) {
  list(R"({"subject": "a.py", "cause": "state-mutated", "checkpoint": "non-reentrant"},
          {"subject": "a.py", "cause": "frozen-inputs", "checkpoint": "reentrant"})");
  Report report = report_of({passing("a.py", {{"checkpoint", "as-configured"}})});
  for (CaseResult& result : report.models[0].cases) {
    result.flavours = {Checkpoint::non_reentrant};
    set(result, Status::fail, {Cause::state_mutated});
  }
  EXPECT_EQ(judge(report), 0);
  Report fixed = report;
  set(fixed.models[0].cases[0], Status::pass);
  EXPECT_EQ(judge(fixed), 1);
  EXPECT_EQ(marks[Expectation::unexpected_pass], 1);
  update_expectations(file, report);
  EXPECT_THAT(read_text(file),
              HasSubstr(R"("kinds": "missing_grad", "checkpoint": "as-configured")"));
  EXPECT_THAT(read_text(file), HasSubstr("frozen-inputs"));
  EXPECT_EQ(judge(report), 0);
}

TEST_F(Expect, ANewFailureFailsTheRun) {
  list(kVit);
  set(vit.models[0].cases[0], Status::fail, {Cause::frozen_inputs});
  EXPECT_EQ(judge(vit), 1);
  EXPECT_EQ(marks[Expectation::new_failure], 1);
  EXPECT_EQ(marks[Expectation::known], 10);
  EXPECT_EQ(judge(report_of({frozen("hf:other")})), 1);
}

TEST_F(Expect, AnotherAFurtherOrALostCauseFailsTheRun) {
  list(kVit);
  for (const auto& causes :
       {std::vector{Cause::early_stop}, {Cause::frozen_inputs, Cause::unknown}}) {
    set(failing, Status::fail, causes);
    EXPECT_EQ(judge(vit), 1);
    EXPECT_EQ(marks[Expectation::changed_cause], 1);
  }
  update_expectations(file, vit);
  EXPECT_EQ(judge(report_of({frozen("hf:vit")})), 1);
  EXPECT_EQ(marks[Expectation::changed_cause], 1);
}

TEST_F(Expect, AnUnexpectedPassFailsTheRun) {
  list(kVit);
  set(failing, Status::pass);
  EXPECT_EQ(judge(vit), 1);
  EXPECT_EQ(marks[Expectation::unexpected_pass], 1);
}

TEST_F(Expect, AKnownFailureDoesNotExcuseAnErrorNorAKnownErrorAFailure) {
  list(kVit);
  set(failing, Status::error);
  EXPECT_EQ(judge(vit), 3);
  list(R"({"subject": "hf:vit", "status": "error"})");
  EXPECT_EQ(judge(report_of({frozen("hf:vit")})), 1);
  EXPECT_EQ(marks[Expectation::new_failure], 10);
}

TEST_F(Expect, KnownErrorsAloneAreNoPass) {
  for (CaseResult& result : vit.models[0].cases) set(result, Status::error);
  update_expectations(file, vit);
  EXPECT_EQ(judge(vit), 3);
  vit.models.push_back(passing("hf:llama"));
  EXPECT_EQ(judge(vit), 0);
}

TEST_F(Expect, APathMaySpellItsSubjectAnotherWay) {
  update_expectations(file, report_of({frozen("./ci/../model.py:make")}));
  EXPECT_EQ(judge(report_of({frozen("model.py:make")})), 0);
}

TEST_F(Expect, AnUpdateWritesOneShortLineForEachCause) {
  EXPECT_TRUE(update_expectations(file, vit));
  EXPECT_EQ(read_text(file), "{\n  \"schema\": 2,\n  \"known\": [\n    " + kVit + "\n  ]\n}\n");
  EXPECT_FALSE(update_expectations(file, vit));
}

TEST_F(Expect, AnUpdateKeepsWhatTheRunDidNotJudge) {
  update_expectations(file, report_of({frozen("hf:vit"), frozen("hf:other")}));
  Report fixed = report_of({passing("hf:vit", {{"precision", "fp32,bf16"}})});
  for (CaseResult& result : fixed.models[0].cases) {
    if (result.mode.precision == Precision::bf16) set(result, Status::unsupported);
  }
  update_expectations(file, fixed);
  EXPECT_EQ(judge(report_of({frozen("hf:vit", {{"precision", "bf16,fp16"}}), frozen("hf:other")})),
            0);
  EXPECT_EQ(judge(fixed), 0);
}

TEST_F(Expect, AnUpdateKeepsNotesAndCommentsAndWritesThroughALink) {
  scratch.write("real.json", "\xef\xbb\xbf// top\r\n{\"known\": [\r\n" + kVit + R"(, // beside
      /* above */ {"subject": "hf:b", "cause": "UNKNOWN", "note": "see \"x\""}]})");
  std::filesystem::create_symlink("real.json", file);
  update_expectations(file, report_of({passing("hf:vit")}));
  EXPECT_EQ(read_text(scratch / "real.json"), R"(// top
{
  "schema": 2,
  "known": [
    // beside
    /* above */
    {"subject": "hf:b", "cause": "unknown", "note": "see \"x\""}
  ]
}
)");
}

TEST_F(Expect, AfterAnUpdateAnyRunIsAsExpected) {
  std::mt19937 random(1);
  for (int round = 0; round < 6; ++round) {
    const Report report = random_report(random, round % 2 == 0 ? "ab" : "aa");
    update_expectations(file, report);
    ASSERT_EQ(judge(report), 0);
    ASSERT_FALSE(update_expectations(file, report));
  }
}

TEST_F(Expect, AMistakeIsRefusedWithItsPlaceAndTheFileStays) {
  const auto entry = [&](const std::string& members) {
    list(R"({"subject": "a")" + members + "}");
    update_expectations(file, vit);
  };
  EXPECT_REFUSED(entry(""), "known.json: known[0]: the key 'cause' is missing");
  EXPECT_EQ(read_text(file), R"({"known": [{"subject": "a"}]})");
  EXPECT_REFUSED(entry(R"(, "couse": "unknown")"), "did you mean 'cause'?");
  EXPECT_REFUSED(entry(R"(, "cause": "frozen_input")"), "did you mean 'frozen-inputs'?");
  EXPECT_REFUSED(entry(R"(, "status": "pass")"), "known[0].status: expected fail, error or");
  EXPECT_REFUSED(entry(R"(, "status": "error", "cause": "unknown")"), "only a failure has a cause");
  EXPECT_REFUSED(entry(R"(, "cause": "unknown", "kinds": ["wrong_grads"])"),
                 "did you mean 'wrong_grad'?");
  EXPECT_REFUSED(entry(R"(, "cause": "unknown", "kinds": [])"), "known[0].kinds: expected a kind");
  EXPECT_REFUSED(entry(R"(, "status": "error", "kinds": "crash")"), "only a failure has kinds");
  EXPECT_REFUSED(read_expectations(scratch.write("new.json", R"({"schema": 3})")), "upgrade");
  EXPECT_REFUSED(read_expectations(scratch / "absent.json"), "No such file");
}

}  // namespace
}  // namespace gradparity
