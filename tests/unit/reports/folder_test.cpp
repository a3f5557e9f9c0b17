#include "reports/folder.h"

#include <sys/resource.h>

#include <csignal>
#include <set>

#include "cases/json_file.h"
#include "reports/files.h"
#include "reports/report_json.h"
#include "reports/scripts.h"
#include "samples.h"

namespace gradparity {
namespace {

namespace fs = std::filesystem;

class Folder : public testing::Test {
 protected:
  std::set<std::string> files() const {
    std::set<std::string> all;
    for (const auto& entry : fs::recursive_directory_iterator(scratch / "")) {
      if (!entry.is_directory()) all.insert(entry.path().lexically_relative(scratch / ""));
    }
    return all;
  }
  Scratch scratch;
  fs::path out = scratch / "out";
  Report report = report_of({frozen("hf:vit"), passing("hf:llama")});
};

ModelResult with_script(const std::string& path, const std::string& text) {
  ModelResult model = frozen("hf:vit");
  for (CaseResult& result : model.cases) {
    for (Finding& finding : result.findings) {
      finding.script = path;
      finding.fact = {
          FactKind::graph_cut, kMarkup.substr(0, 20), "linear", "layers.0", "model.py", 3,
          {"It is so."}};
      result.script_text = text;
    }
  }
  return model;
}

TEST_F(Folder, AScriptIsStoredOnceAndRemovedWithItsReport) {
  const std::string text = "# gradparity-generated\nprint(1)\n";
  const std::string path = script_path(Cause::frozen_inputs, text);
  report = report_of({with_script(path, text)});
  write_folder(report, out);
  EXPECT_EQ(scripts_of(report.models[0]), (std::vector<Script>{{path, text}}));
  EXPECT_EQ(read_folder(out), report);
  EXPECT_TRUE(files().contains("out/" + path));
  fs::copy_file(out / path, out / "scripts" / "edited.py");
  prepare_folder(out);
  EXPECT_THAT(files(), testing::ElementsAre("out/scripts/edited.py"));
}

TEST_F(Folder, AStoredReportCannotPutAScriptElsewhere) {
  for (const std::string path : {"../a-0123456789ab.py", "/tmp/a-0123456789ab.py",
                                 "scripts/../a-0123456789ab.py", "scripts/torch.py"}) {
    const Report read =
        report_from_json(std::string_view(to_json(report_of({with_script(path, "text")}))));
    EXPECT_THAT(scripts_of(read.models[0]), testing::IsEmpty()) << path;
  }
}

TEST_F(Folder, HoldsEachFormatAndTwoFilesForEachModel) {
  write_folder(report, out);
  using testing::MatchesRegex;
  EXPECT_THAT(files(), testing::ElementsAre("out/index.html", "out/junit.xml",
                                            MatchesRegex("out/models/hf-llama-.{8}.html"),
                                            MatchesRegex("out/models/hf-llama-.{8}.json"),
                                            MatchesRegex("out/models/hf-vit-.{8}.html"),
                                            MatchesRegex("out/models/hf-vit-.{8}.json"),
                                            "out/report.json", "out/report.md"));
  EXPECT_EQ(read_folder(out), report);
  EXPECT_EQ(read_folder(scratch / *std::next(files().begin(), 5)), report_of({frozen("hf:vit")}));
}

TEST_F(Folder, NoSubjectSteersAFileOutOrOntoAnother) {
  report.models.clear();
  for (const std::string& subject : std::vector<std::string>{
           "../../up", "/absolute", "..", "", "a/b", "a-b", "A-B", "a-b", std::string(999, 'x')}) {
    report.models.push_back(passing(subject));
  }
  write_folder(report, out);
  EXPECT_EQ(files().size(), 4 + 2 * report.models.size());
  EXPECT_THAT(files(), testing::Each(testing::MatchesRegex("out/(models/)?[a-z0-9_-]+\\.[a-z]+")));
}

TEST_F(Folder, ANewRunRemovesTheOldReportAndNothingElse) {
  write_folder(report, out);
  scratch.write("out/notes.txt", "mine");
  scratch.write("out/models/mine-0123abcd.json", "{}");
  fs::copy(out / "report.json", out / "models/baseline.json");
  prepare_folder(out);
  EXPECT_THAT(files(), testing::ElementsAre("out/models/baseline.json",
                                            "out/models/mine-0123abcd.json", "out/notes.txt"));
  EXPECT_REFUSED(read_folder(out), "no run has ended there");
}

TEST_F(Folder, FilesOfModelsThatAreGoneAreRemoved) {
  write_folder(report, out);
  report.models.pop_back();
  write_folder(report, out);
  EXPECT_THAT(files(), Not(testing::Contains(HasSubstr("llama"))));
}

TEST_F(Folder, AUsersFileInTheWayIsLeftAlone) {
  const fs::path page = scratch.write("out/index.html", "my page");
  EXPECT_REFUSED(prepare_folder(out), "gradparity did not write it");
  EXPECT_REFUSED(write_folder(report, out), "gradparity did not write it");
  EXPECT_REFUSED(write_format(report, Format::html, out), "gradparity did not write it");
  EXPECT_REFUSED(prepare_folder(page), "cannot write in");
  EXPECT_EQ(read_text(page), "my page");
  EXPECT_EQ(files().size(), 1);
}

TEST_F(Folder, TwoRunsCannotMix) {
  fs::create_directories(out / "models");
  {
    const FolderLock other_run(out / "models");
    other_run.wait();
    EXPECT_REFUSED(prepare_folder(out), "another gradparity is writing in");
    EXPECT_REFUSED(write_folder(report, out), "another gradparity is writing in");
  }
  prepare_folder(out);
  EXPECT_FALSE(FolderLock(out / "models").take());
}

TEST_F(Folder, AWriteThatFailsLeavesTheOldFileWhole) {
  write_folder(report, out);
  const auto before = files();
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_REFUSED(write_folder(report_of({passing("hf:new")}), out), "File too large");
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(read_folder(out), report);
  EXPECT_EQ(files(), before);
}

}  // namespace
}  // namespace gradparity
