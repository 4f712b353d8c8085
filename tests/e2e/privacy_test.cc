// What another user of the machine can do to state and group files. Only root can play one.
#include <unistd.h>

#include "tests/e2e/harness.h"

namespace e2e {
namespace {

constexpr uid_t kStranger = 54321;

class OtherUser : public testing::Test {
 protected:
  void SetUp() override {
    if (OnGpu() || chown(NewFile("").c_str(), kStranger, kStranger) != 0 ||
        RunPlain({"unshare", "-m", "mount", "-t", "tmpfs", "none", "/dev/shm"}).status != 0)
      GTEST_SKIP() << "needs root, the right to mount a tmpfs, and the simulated driver";
  }

  // With a /dev/shm of its own, where $DIR is the default folder. $0 is the scenarios, $1 the
  // command, and `give` hands a file to the other user.
  static Outcome Run(const std::string& script) {
    return RunShimmed(
        {"unshare", "-m", "sh", "-ec",
         "mount -t tmpfs none /dev/shm; umask 0; DIR=/dev/shm/cumemshim-0; give() { chown -h " +
             std::to_string(kStranger) + " \"$@\"; }; " + script,
         Program("scenarios"), Command()},
        {{"CUMEMSHIM_STATE_DIR", ""},
         {"CUMEMSHIM_GROUP", "g"},
         {"CUMEMSHIM_BUDGET", "2GiB"},
         {"HOW", "kill"}});
  }
};

TEST_F(OtherUser, CannotReadTheFilesWhateverTheUmask) {
  EXPECT_EQ(Run("$0 Die >out || stat -c %a $DIR $DIR/*").out, "700\n600\n600\n");
}

TEST_F(OtherUser, CannotStandInForTheDefaultFolder) {
  for (const char* plant :
       {"mkdir $DIR; give $DIR", "mkdir -m 700 ours; ln -s $PWD/ours $DIR; give $DIR"}) {
    const Outcome run = Run(plant + std::string("; $0 Die >out || ls $DIR/"));
    EXPECT_EQ(run.out, "");
    EXPECT_THAT(run.err, HasSubstr("no state file in /dev/shm/cumemshim-0"));
    EXPECT_THAT(run.err, HasSubstr("could not join the group"));
  }
}

TEST_F(OtherUser, CannotRedirectAChosenFolder) {
  const Outcome run =
      Run("mkdir theirs; ln -s theirs link; give link theirs; "
          "CUMEMSHIM_STATE_DIR=link/below $0 Die >out || ls theirs");
  EXPECT_EQ(run.out, "");
  EXPECT_THAT(run.err, HasSubstr("link is another user's link"));
}

TEST_F(OtherUser, CannotPlantAGroupFile) {
  for (const char* plant :
       {"cp victim $DIR/v1-67.group; give $DIR/*", "ln -s $PWD/victim $DIR/v1-67.group"}) {
    const Outcome run = Run("mkdir -m 700 $DIR; echo kept >victim; " + std::string(plant) +
                            "; $0 StartOnly; cat $DIR/*");
    EXPECT_EQ(run.out, "kept\n");
    EXPECT_THAT(run.err, HasSubstr("could not join the group"));
  }
}

TEST_F(OtherUser, CannotPlantAStateFileInASharedFolder) {
  const Outcome run =
      Run("export CUMEMSHIM_STATE_DIR=shared; mkdir shared; $0 Die >out || $1 report | grep -c "
          "result=; "
          "give shared/*; $1 top; $1 report");
  EXPECT_THAT(run.out, testing::StartsWith("1\n"));
  EXPECT_THAT(run.out, Not(HasSubstr("died")));
  EXPECT_THAT(run.err, HasSubstr("there is no state file in shared"));
}

}  // namespace
}  // namespace e2e
