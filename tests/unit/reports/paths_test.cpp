#include "reports/paths.h"

#include "samples.h"

namespace gradparity {
namespace {

const LocalFolders kInHome{"/home/ann/project", "/home/ann/project/build/package", "/home/ann"};
const LocalFolders kElsewhere{"/srv/project", "/opt/package", "/home/ann"};

CaseResult rewritten(const CaseResult& result, const LocalFolders& folders) {
  Report report = report_of({{.subject = "model.py", .cases = {result}}});
  make_paths_relative(report, folders);
  return report.models[0].cases[0];
}

std::string file(const std::string& path, const LocalFolders& folders = kInHome) {
  return rewritten({.findings = {{.file = path}}}, folders).findings[0].file;
}

std::string text(const std::string& words) { return rewritten({.output = words}, kInHome).output; }

TEST(Paths, AFindingsFileStartsAtItsProjectOrItsPackage) {
  EXPECT_EQ(file("/home/ann/project/models/net.py"), "models/net.py");
  EXPECT_EQ(file("/home/ann/my env/lib/python3.11/site-packages/timm/vit.py"), "timm/vit.py");
  EXPECT_EQ(file("/home/ann/project/build/package/gradparity/known/bart.py"),
            "gradparity/known/bart.py");
  EXPECT_EQ(file("/home/ann/other/net.py"), "../other/net.py");
  EXPECT_EQ(file("/home/ann/other/net.py", kElsewhere), "~/other/net.py");
  EXPECT_EQ(file("/srv/shared/net.py", kElsewhere), "../shared/net.py");
  EXPECT_EQ(file("net.cpp"), "net.cpp");
}

TEST(Paths, ThoseInTracebacksAndMessagesAreRewrittenAndOtherTextIsNot) {
  EXPECT_EQ(text("  File \"/home/ann/my env/site-packages/torch/x.py\", line 3"),
            "  File \"torch/x.py\", line 3");
  EXPECT_EQ(text("/usr/lib/python3/dist-packages/a.py:3: warning from /home/ann/project/b.py"),
            "a.py:3: warning from b.py");
  EXPECT_EQ(text("no file '/home/ann/.cache/x'"), "no file '~/.cache/x'");
  for (const char* same :
       {"/home/anna/project/a.py", "/mnt/home/ann/a.py", "see lib/site-packages/a"}) {
    EXPECT_EQ(text(same), same);
  }
}

TEST(Paths, ACommandStillRunsFromTheProject) {
  const CaseResult result{
      .reproduce =
          "gradparity run '/home/ann/my model.py' --python /home/ann/project/.venv/bin/python"};
  EXPECT_EQ(rewritten(result, kInHome).reproduce,
            "gradparity run ~/'my model.py' --python .venv/bin/python");
}

}  // namespace
}  // namespace gradparity
