#include <pugixml.hpp>

#include "cases/json_file.h"
#include "reports/folder.h"
#include "reports/html.h"
#include "reports/mode_pattern.h"
#include "reports/report_json.h"
#include "reports/summary.h"
#include "reports/terminal.h"
#include "samples.h"

namespace gradparity {
namespace {

Report with_text(const std::string& text) {
  ModelResult model = frozen(text);
  model.model_class = model.output = text;
  model.notes = {text};
  for (CaseResult& result : model.cases) {
    result.output = result.reproduce = result.cleared = text;
    result.uncovered = result.unreached = result.notes = {text};
    result.layers = {{text, 0.1}};
    for (Finding& finding : result.findings) {
      finding = {Kind::crash, Cause::unknown, text, text, text, 1, text, {text}, {text}, {{text}}};
    }
  }
  model.cases[1].status = Status::error;
  model.cases[1].reason = text;
  return {{{text, text}}, {model}};
}

int exit_of(const std::vector<Status>& statuses) {
  ModelResult model;
  for (const Status status : statuses) model.cases.push_back({.status = status});
  return exit_status(report_of({model}));
}

TEST(ExitStatus, OnlyAJudgedRunWithoutFaultPasses) {
  using enum Status;
  EXPECT_EQ(exit_of({pass, unsupported}), 0);
  EXPECT_EQ(exit_of({pass, error, fail}), 1);
  EXPECT_EQ(exit_of({pass, error}), 3);
  EXPECT_EQ(exit_of({pass, inconclusive}), 3);
  EXPECT_EQ(exit_of({unsupported}), 3);
  EXPECT_EQ(exit_of({}), 3);
}

TEST(Terminal, ACauseIsToldOnceWithItsModesItsLineAndTheNearestPass) {
  const std::string text = terminal_summary(report_of({frozen("hf:vit")}), false);
  EXPECT_EQ(occurrences(text, "48 gradients are missing"), 1);
  EXPECT_THAT(text, HasSubstr("in 10 of 40 cases: reentrant, lora\n"));
  EXPECT_THAT(text, HasSubstr("    model.py:12: in layers.0\n"
                              "       12 | x = block(x)\n"
                              "          | ^~~~~~~~~~~~\n"));
  EXPECT_THAT(text, HasSubstr("nearest mode that passes: --checkpoint non-reentrant\n"));
  EXPECT_THAT(text, HasSubstr("reproduce: gradparity run hf:vit --checkpoint reentrant"));
  EXPECT_THAT(text, HasSubstr("memory held 4.0 MiB -> 1.0 MiB (25%); 2 regions"));
  EXPECT_EQ(occurrences(text, " FAIL"), 10);
  EXPECT_THAT(text, Not(HasSubstr("\x1b")));
}

TEST(Terminal, InALargeRunAPassingModelTakesOneLine) {
  Report report = report_of(std::vector(11, passing("hf:fine")));
  report.models.push_back(frozen("hf:vit"));
  const std::string text = terminal_summary(report, false);
  EXPECT_EQ(occurrences(text, "memory held"), 1);
  EXPECT_EQ(occurrences(text, "hf:fine"), 11);
}

TEST(Remedy, IsVerifiedOnlyWhereTheCasePassedWithIt) {
  ModelResult model = frozen("m.py", {{"tuning", "lora"}, {"precision", "fp32"}});
  EXPECT_EQ(failures(model).at(0).proof, "verified");
  model.cases[0].findings[0].remedy = Remedy{"try this", false};
  EXPECT_EQ(failures(model).at(0).proof, "verified in 1 of 2 cases");
  model.cases[2].findings[0].remedy.reset();
  EXPECT_EQ(failures(model).at(0).proof, "advice, not verified");
}

TEST(ModePatterns, CoverTheWantedModesAndNoOther) {
  const std::vector<Mode> all = expand({});
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    std::set<Mode> wanted;
    std::ranges::sample(all, std::inserter(wanted, wanted.end()), round % 41, random);
    const std::vector<ModePattern> patterns = cover(wanted, {all.begin(), all.end()});
    for (const Mode& mode : all) {
      const auto matches = [&](const ModePattern& pattern) { return pattern.matches(mode); };
      ASSERT_EQ(std::ranges::any_of(patterns, matches), wanted.contains(mode));
    }
  }
}

TEST(UsersText, StaysTextInEveryFormat) {
  const Report report = with_text(kMarkup);
  const std::string page = html_model(report, report.models[0]);
  std::vector<std::string> outputs{terminal_summary(report, false), page,
                                   case_line(kMarkup, report.models[0].cases[1])};
  for (const Format format : every<Format>()) outputs.push_back(render(report, format));
  for (const std::string& output : outputs) {
    EXPECT_EQ(output.find_first_of("\x1b\x07\xff"), std::string::npos);
  }
  EXPECT_THAT(page + render(report, Format::html), Not(HasSubstr("<img")));
  EXPECT_THAT(render(report, Format::markdown),
              HasSubstr(R"(| &lt;img src=x&gt; &amp; "q" \]\]&gt; \| \`a\` \*b\* )"));
  pugi::xml_document xml;
  ASSERT_TRUE(xml.load_string(render(report, Format::junit).c_str()));
  EXPECT_THAT(xml.child("testsuites").child("testsuite").attribute("name").value(),
              testing::StartsWith("<img src=x> & \"q\" ]]>"));
}

TEST(Junit, CountsMatchTheCasesAndARunThatJudgedNothingIsNotGreen) {
  Report report = report_of({frozen("hf:vit")});
  set(report.models[0].cases[0], Status::inconclusive);
  set(report.models[0].cases[1], Status::unsupported);
  EXPECT_THAT(render(report, Format::junit),
              HasSubstr(R"(name="gradparity" tests="40" failures="10" errors="1" skipped="1")"));
  EXPECT_THAT(render({}, Format::junit), HasSubstr(R"(errors="1")"));
}

TEST(Markdown, FitsAJobSummaryHoweverManyModelsFail) {
  const Report long_texts = with_text(std::string(1500, 'x'));
  const std::string page =
      render(report_of(std::vector(100, long_texts.models[0])), Format::markdown);
  EXPECT_LT(page.size(), 1 << 20);
  EXPECT_THAT(page, HasSubstr("more models are in index.html"));
}

TEST(Compatibility, GroupsModelsByCauseAndByReason) {
  Report report = report_of({frozen("hf:a"), passing("hf:b"), frozen("hf:c"), passing("hf:d")});
  for (CaseResult& result : report.models[3].cases) set(result, Status::error);
  const std::string page = render(report, Format::compatibility);
  EXPECT_THAT(page, HasSubstr("Of 4 models, 3 were judged"));
  EXPECT_THAT(page, HasSubstr("### frozen-inputs: 2 models"));
  EXPECT_THAT(page, HasSubstr("| reentrant, lora | hf:a, hf:c |"));
  EXPECT_THAT(page, HasSubstr("| error | some reason | hf:d |"));
  EXPECT_THAT(page, HasSubstr("| torch | 2.13.0 |"));
}

TEST(ReportJson, ReadsBackWhatItWrote) {
  std::mt19937 random(1);
  Report report = random_report(random, "abc");
  report.models.push_back(with_text("é \"\\\n\x1b NaN //").models[0]);
  report.models[0].cases[0].expectation = Expectation::unexpected_pass;
  report.models[0].cases[0].expected_causes = {Cause::early_stop};
  report.models[0].cases[0].seconds = 0.1;
  report.share = Share{{2, 4}, "plan", {1, 5, 9, 13}, 160};
  EXPECT_EQ(report_from_json(to_json(report)), report);
}

TEST(ReportJson, TheStoredSampleOfSchemaOneStillOpens) {
  const Report report = read_folder(kSamples / "report-1.json");
  ASSERT_EQ(report.models.size(), 3);
  const CaseResult& first = report.models[0].cases.at(0);
  EXPECT_EQ(first.grads, (GradCounts{.compared = 2, .missing = 6}));
  EXPECT_EQ(first.findings.at(0).cause, Cause::frozen_inputs);
  EXPECT_EQ(location(first.findings.at(0)), "tests/subjects/frozen_inputs.py:41");
  EXPECT_EQ(failures(report.models[0]).at(0).proof, "verified");
  EXPECT_EQ(status(report.models[2]), Status::pass);
}

TEST(ReportJson, OtherFilesAndNewerSchemasAreRefused) {
  EXPECT_REFUSED(report_from_json(R"({"schema": 2, "models": 1})"), "upgrade gradparity");
  EXPECT_REFUSED(report_from_json(R"({"subjects": []})"), "not a gradparity report");
  EXPECT_REFUSED(report_from_json(R"({"schema": 1, "models": [{"subject": "a", "cases": [{}]}]})"),
                 "models[0].cases[0]: the key 'mode' is missing");
}

TEST(ReportJson, AnAxisThatAReportLacksHasItsPlainValue) {
  const Report report = report_from_json(R"({"schema": 1, "models": [{"subject": "a", "cases": [
      {"mode": {"checkpoint": "offload", "tuning": "lora"}, "status": "pass"}]}]})");
  EXPECT_EQ(report.models.at(0).cases.at(0).mode,
            (Mode{.checkpoint = Checkpoint::offload, .tuning = Tuning::lora}));
}

TEST(ReportJson, APortInAReportOfTheFirstReleaseIsKnownByItsCommand) {
  const Report report = report_from_json(R"({"schema": 1, "models": [{"subject": "a", "cases": [
      {"mode": {}, "status": "pass", "reproduce": "gradparity port a --against b"},
      {"mode": {}, "status": "pass", "reproduce": "gradparity run a"}]}]})");
  EXPECT_EQ(report.models.at(0).cases.at(0).compared, Compared::port);
  EXPECT_EQ(report.models.at(0).cases.at(1).compared, Compared::checkpointing);
}

TEST(ReportJson, MeasurementsReadBackAsTheyWereWritten) {
  const CaseResult result{
      .findings = {{.error = 0.35}},
      .experiments = {{Experiment::own_rounding, false, true, "fc.weight", 0.35, 1e-7}, {}}};
  const Report report{.models = {{.subject = "a", .cases = {result}}}};
  EXPECT_EQ(report_from_json(to_json(report)), report);
}

TEST(ReportSchema, ListsTheNamesThatTheCodeKnows) {
  const Json definitions = Json::read(GRADPARITY_SOURCE "/schemas/report.schema.json").at("$defs");
  const auto check = [&]<class Enum>(const Json& listed, Enum) {
    std::vector<Enum> values;
    for (const Json& item : listed.at("enum").items()) values.push_back(item.named<Enum>());
    EXPECT_EQ(values, every<Enum>()) << Names<Enum>::what;
  };
  check(definitions.at("measurement").at("properties").at("experiment"), Experiment{});
  check(definitions.at("case").at("properties").at("compared"), Compared{});
  check(definitions.at("status"), Status{});
  check(definitions.at("finding").at("properties").at("kind"), Kind{});
}

}  // namespace
}  // namespace gradparity
