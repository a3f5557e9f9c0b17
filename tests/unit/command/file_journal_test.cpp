#include "command/file_journal.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <fstream>
#include <map>
#include <random>
#include <sstream>

#include "command/environment.h"
#include "command/preload/format.h"

namespace gradparity {
namespace {

namespace fs = std::filesystem;

/// Each entry's mode, with a link's target or a file's time and contents.
std::map<fs::path, std::string> listing(const fs::path& folder) {
  std::map<fs::path, std::string> all;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    std::ostringstream text;
    text << static_cast<int>(entry.symlink_status().permissions()) << ' ';
    if (entry.is_symlink()) {
      text << fs::read_symlink(entry);
    } else if (entry.is_regular_file()) {
      text << entry.last_write_time().time_since_epoch().count()
           << std::ifstream(entry.path()).rdbuf();
    }
    all[entry.path()] = text.str();
  }
  return all;
}

/// Shell commands on a few names. Many of them fail, which must do no harm either.
std::string random_commands(std::mt19937& random, int count) {
  const std::array names{"a",       "b",         "'c d'", "dir",    "dir/a",
                         "dir/sub", "dir/sub/b", "other", "other/a"};
  const std::array forms{"echo {2} > {0}", "echo {2} >> {0}",   "mkdir -p {0}",     "rm -rf {0}",
                         "rmdir {0}",      "mv {0} {1}",        "cp -r {0} {1}",    "ln -s {0} {1}",
                         "ln {0} {1}",     "truncate -s 1 {0}", "sed -i s/1/x/ {0}"};
  std::string script;
  for (int index = 0; index < count; ++index) {
    script +=
        fmt::format(fmt::runtime(forms[random() % forms.size()]), names[random() % names.size()],
                    names[random() % names.size()], random()) +
        "; ";
  }
  return script;
}

class Journal : public testing::Test {
 protected:
  void run(const std::string& script, bool logged) const {
    std::ofstream(holder.folder() / "script") << script << "true\n";
    const std::string variables = "LD_PRELOAD='" + environment.at("LD_PRELOAD") + "'";
    fs::create_directories(project);
    // NOLINTNEXTLINE(bugprone-command-processor): the script is what is tested.
    ASSERT_EQ(std::system(fmt::format("cd {} && {} sh ../script 2>/dev/null", project.string(),
                                      logged ? variables : "")
                              .c_str()),
              0);
  }

  FileJournal holder;  ///< Only for its scratch folder.
  FileJournal changes;
  std::map<std::string, std::string> environment = prepare_environment(
      fs::path(GRADPARITY_JOURNAL).parent_path().parent_path(), changes.folder(), {});
  fs::path project = holder.folder() / "project";
};

TEST_F(Journal, AnySequenceOfChangesIsUndoneWholeOrBackToAPosition) {
  int changed = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    fs::remove_all(project);
    run("mkdir -p dir/sub; echo 1 > a; echo 11 > dir/a; chmod 640 a; chmod 750 dir; " +
            random_commands(random, 8),
        false);
    const auto at_first = listing(project);
    const std::string first = random_commands(random, 8);
    const std::string second = random_commands(random, 8);
    SCOPED_TRACE(fmt::format("seed {}: {} then {}", seed, first, second));
    run(first, true);
    const auto between = listing(project);
    const uintmax_t position = changes.position();
    run(second, true);
    changed += listing(project) != between ? 1 : 0;
    changes.undo(position);
    EXPECT_EQ(listing(project), between);
    changes.undo();
    EXPECT_EQ(listing(project), at_first);
    EXPECT_EQ(changes.problems(), std::vector<std::string>());
  }
  EXPECT_GT(changed, 30);
}

TEST_F(Journal, AProgramIsLoggedWhateverVariablesItIsGiven) {
  run("echo mine > a; echo mine > b; echo mine > c; ", false);
  const auto before = listing(project);
  run("env -i /bin/rm a; LD_PRELOAD=libm.so.6 rm b; bash -c 'unset LD_PRELOAD; rm c; echo new > "
      "d'; ",
      true);
  EXPECT_EQ(listing(project).size(), 1);
  changes.undo();
  EXPECT_EQ(listing(project), before);
}

TEST_F(Journal, AChangeThatCannotBeLoggedIsRefused) {
  run("echo mine > a; ", false);
  const auto before = listing(project);
  fs::remove(changes.folder() / journal::kLog);
  run("(echo lost > a); rm a; mv a b; ", true);
  EXPECT_EQ(listing(project), before);
}

TEST_F(Journal, AFileThatAnotherProgramPutsInANewFolderStays) {
  run("mkdir out; echo 1 > out/ours; ", true);
  run("echo 2 > out/theirs; ", false);
  changes.undo();
  EXPECT_FALSE(fs::exists(project / "out/ours"));
  EXPECT_TRUE(fs::exists(project / "out/theirs"));
}

}  // namespace
}  // namespace gradparity
