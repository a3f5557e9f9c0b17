#include "cases/suite.h"

#include "scratch.h"

namespace gradparity {
namespace {

class Suite : public testing::Test {
 protected:
  std::vector<Request> read(const std::string& text, const Axes& axes = {},
                            const Options& options = {}) const {
    return read_suite(scratch.write("ci/suite.json", text), axes, options);
  }
  Scratch scratch;
};

TEST_F(Suite, TheStoredSampleOfSchemaOneStillOpens) {
  const auto requests = read_suite(kSamples / "suite-1.json", {}, {});
  ASSERT_EQ(requests.size(), 3);
  EXPECT_EQ(requests[0].subject, "hf:llama");
  EXPECT_EQ(requests[0].modes, expand({}));
  EXPECT_EQ(requests[1].modes, expand({{"precision", "bf16,fp16"}, {"parallel", "fsdp2"}}));
  EXPECT_EQ(requests[1].options,
            (Options{.size = Size::full, .seed = 7, .ranks = 4, .timeout = 60}));
  EXPECT_EQ(requests[2].subject, GRADPARITY_SOURCE "/tests/subjects/frozen_inputs.py:build");
}

TEST_F(Suite, TheCommandLineStandsWhereAnEntrySaysNothing) {
  const auto requests = read(R"([{"subject": "hf:a", "tuning": "LoRA", "seed": 5e7}, "hf:b"])",
                             {{"tuning", "full"}, {"parallel", "none"}}, {.seed = 1, .ranks = 3});
  EXPECT_EQ(requests.at(0).modes, expand({{"tuning", "lora"}, {"parallel", "none"}}));
  EXPECT_EQ(requests.at(0).options, (Options{.seed = 50'000'000, .ranks = 3}));
  EXPECT_EQ(requests.at(1).modes, expand({{"tuning", "full"}, {"parallel", "none"}}));
  EXPECT_EQ(requests.at(1).options, (Options{.seed = 1, .ranks = 3}));
}

TEST_F(Suite, PathsStartAtItsFolderAndNamesStay) {
  for (const char* file : {"m.py", "ci/tiny/config.json", "ci/lib.so"}) {
    scratch.write(file, "{}");
  }
  scratch.write("ci/ds.json", R"({"zero_optimization": {"stage": 2}})");
  const auto requests = read(R"([
      {"subject": "../m.py:make", "python": "env/bin/python", "deepspeed-config": "ds.json"},
      {"subject": "tiny", "python": "python3"}, "lib.so", "native:tiny/config.json",
      "native:llama", "hf:org/name", "case:bart-zero3", "package.module:build"])");
  std::vector<std::string> subjects;
  subjects.reserve(requests.size());
  for (const Request& request : requests) subjects.push_back(request.subject);
  const std::string root = scratch / "";
  EXPECT_THAT(subjects,
              testing::ElementsAre(root + "m.py:make", root + "ci/tiny", root + "ci/lib.so",
                                   "native:" + root + "ci/tiny/config.json", "native:llama",
                                   "hf:org/name", "case:bart-zero3", "package.module:build"));
  EXPECT_EQ(requests[0].options.python, root + "ci/env/bin/python");
  EXPECT_EQ(requests[0].options.deepspeed_config, root + "ci/ds.json");
  EXPECT_EQ(requests[1].options.python, "python3");
}

TEST_F(Suite, MayNameAnotherButNotItself) {
  scratch.write("ci/more/inner.json", R"(["hf:a", {"subject": "hf:b", "seed": 2}])");
  const auto requests = read(R"([{"subject": "more/inner.json", "seed": 1}])");
  EXPECT_EQ(requests.at(0).options.seed, 1);
  EXPECT_EQ(requests.at(1).options.seed, 2);
  EXPECT_REFUSED(read(R"(["suite.json"])"), "does one name itself?");
}

TEST_F(Suite, AMistakeIsRefusedWithItsPlace) {
  const auto entry = [&](const std::string& members) {
    read(R"({"subjects": ["hf:a", {"subject": "hf:b", )" + members + "}]}");
  };
  EXPECT_REFUSED(entry(R"("precison": "bf16")"),
                 "suite.json: subjects[1]: unknown key 'precison': did you mean 'precision'?");
  EXPECT_REFUSED(entry(R"("tuning": ["full", "lor"])"), "subjects[1].tuning: unknown tuning 'lor'");
  EXPECT_REFUSED(entry(R"("tuning": [])"), "subjects[1].tuning: expected a value");
  EXPECT_REFUSED(entry(R"("timeout": Infinity)"), "subjects[1].timeout: expected a finite number");
  EXPECT_REFUSED(entry(R"("ranks": 0)"), "from 1 to 64");
  EXPECT_REFUSED(entry(R"("trust-remote-code": true)"), "give --trust-remote-code");
  EXPECT_REFUSED(entry(R"("deepspeed-config": "absent.json")"), "No such file");
  EXPECT_REFUSED(read(R"(["absent.py"])"), "[0]: unknown file");
  EXPECT_REFUSED(read(R"([""])"), "the subject is empty");
  EXPECT_REFUSED(read(R"({"subjects": []})"), "the suite has no subject");
  EXPECT_REFUSED(read(R"({"schema": 2, "new": []})"), "upgrade gradparity");
}

}  // namespace
}  // namespace gradparity
