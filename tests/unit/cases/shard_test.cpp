#include "cases/shard.h"

#include <map>

#include "scratch.h"

namespace gradparity {
namespace {

std::vector<Request> requests_of(const std::string& letters) {
  std::vector<Request> requests;
  for (const char letter : letters) requests.push_back({std::string(1, letter), {Mode{}}});
  return requests;
}

std::string shard_of(const std::string& letters, Shard shard) {
  std::vector<Request> requests = requests_of(letters);
  take_shard(requests, shard);
  std::string kept;
  for (const Request& request : requests) kept += request.subject;
  return kept;
}

TEST(Shard, IsWrittenAsIndexOverCount) {
  EXPECT_EQ(parse_shard("2/4"), (Shard{2, 4}));
  for (const char* text : {"", "2", "2/", "/4", "1/0", "-1/4", "1/4/5", "a/b", "1/99999999999"}) {
    EXPECT_REFUSED(parse_shard(text), "--shard takes I/N") << text;
  }
  EXPECT_REFUSED(parse_shard("0/4"), "from 1/4 to 4/4");
  EXPECT_REFUSED(parse_shard("5/4"), "from 1/4 to 4/4");
}

TEST(Shard, SubjectsAreDealtOutByNameAndKeepTheirOrder) {
  EXPECT_EQ(shard_of("edcbaa", {1, 2}), "ecaa");
  EXPECT_EQ(shard_of("edcbaa", {2, 2}), "db");
  EXPECT_EQ(shard_of("ab", {3, 3}), "");
}

TEST(Shard, ThePlanTellsRunsApartButNotMachines) {
  const auto plan = [](const Options& options) {
    std::vector<Request> requests{{"a", {Mode{}}, options}};
    return take_shard(requests, {2, 2}).plan;
  };
  EXPECT_NE(plan({}), plan({.seed = 1}));
  EXPECT_EQ(plan({}), plan({.timeout = 9, .python = "/other/python"}));
  EXPECT_EQ(stable_digest("a"), "af63dc4c8601ec8c");  // The published FNV-1a vector.
}

std::optional<Shard> in_array(const std::map<std::string, const char*>& variables) {
  for (const std::string suffix : {"ID", "MIN", "MAX", "COUNT", "STEP"}) {
    const char* value = variables.contains(suffix) ? variables.at(suffix) : "";
    setenv(("SLURM_ARRAY_TASK_" + suffix).c_str(), value, 1);
  }
  return slurm_shard();
}

TEST(Slurm, ArraysMayStartAnywhereAndStep) {
  EXPECT_EQ(in_array({{"ID", "0"}, {"MIN", "0"}, {"MAX", "3"}, {"COUNT", "4"}}), (Shard{1, 4}));
  EXPECT_EQ(in_array({{"ID", "4"}, {"MIN", "1"}, {"MAX", "4"}, {"COUNT", "4"}}), (Shard{4, 4}));
  EXPECT_EQ(in_array({{"ID", "15"}, {"MIN", "5"}, {"MAX", "25"}, {"COUNT", "3"}, {"STEP", "10"}}),
            (Shard{2, 3}));
  EXPECT_EQ(in_array({}), std::nullopt);
}

TEST(Slurm, AnUnclearArrayIsRefused) {
  EXPECT_REFUSED(in_array({{"ID", "2"}, {"MIN", "1"}, {"MAX", "7"}, {"COUNT", "3"}}),
                 "not evenly spaced");
  EXPECT_REFUSED(in_array({{"ID", "2"}}), "give --shard I/N");
  EXPECT_REFUSED(in_array({{"ID", "two"}}), "not a whole number");
}

}  // namespace
}  // namespace gradparity
