// A region that comes back from a file.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <random>

#include "reporter/findings/merge.h"
#include "reporter/formats/json.h"
#include "reporter/formats/text.h"
#include "reporter/state/liveness.h"
#include "reporter/state/low_water.h"
#include "reporter/state/state_reader.h"
#include "tests/unit/pool_fixture.h"

namespace cumemshim {
namespace {

// Users keep state files, and every later version has to open them. A change to any of these needs
// a new kRegionVersion, and a reader for the old one.
TEST(StateFormat, KeepsItsLayout) {
  EXPECT_EQ(kRegionVersion, 3);
  EXPECT_EQ(offsetof(Region, progress) - offsetof(Region, nesting), 2672);
  EXPECT_EQ(sizeof(Region::timelines), 64 * 3 * 4112);
  EXPECT_EQ(sizeof(LowWaterRecord), 552);
  EXPECT_THAT((std::array{sizeof(ProcessRecord), sizeof(DeviceRecord), sizeof(Event),
                          sizeof(PoolRecord), sizeof(SiteRecord), offsetof(Region, sites)}),
              testing::ElementsAre(1712, 448, 784, 48, 152, 313296));
  // This is the size of a file of version 1.
  EXPECT_EQ(
      offsetof(Region, nesting) - sizeof(Region::evidence) + kMaxSites * sizeof(LowWaterRecord),
      67422160);
  EXPECT_EQ(sizeof(EvidenceRecord), 1208);
  EXPECT_EQ(sizeof(Region), 111880848);
}

// The test holds the lock, as the driver does for a while after a process has been killed.
TEST(Liveness, ALockDoesNotKeepAKilledProcessAlive) {
  const pid_t child = fork();
  if (child == 0) {
    for (;;) pause();
  }
  const Descriptor file(memfd_create("state", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(file.get(), sizeof(Region)), 0);
  void* const mapped =
      mmap(nullptr, sizeof(Region), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  Region& region = FormatRegion(mapped);
  region.process.pid = child;
  region.process.pid_namespace = PidNamespace();
  const Descriptor holder(open(("/proc/self/fd/" + std::to_string(file.get())).c_str(), O_RDWR));
  EXPECT_TRUE(TryLock(holder, 0));
  EXPECT_TRUE(ReadState(file).alive);

  kill(child, SIGKILL);
  siginfo_t ended{};
  waitid(P_PID, child, &ended, WEXITED | WNOWAIT);
  EXPECT_FALSE(ReadState(file).alive);
  waitpid(child, nullptr, 0);
  EXPECT_FALSE(ReadState(file).alive);
  munmap(mapped, sizeof(Region));
}

class StoredRegion : public PoolFixture {};

TEST_F(StoredRegion, IsReadOrRefusedWhateverItsBytes) {
  AddDevice();
  Commit(Purpose::kBlocks, kDriverBlock);
  for (std::uint64_t i = 1; i <= 3; ++i, now += 100'000'000)
    Allocate(i * 512, {.size = 100, .site = Site(i)});
  Event oom{.type = EventType::kOom, .site = Site(1)};
  const Holders holders = pool().diagnosis().CollectHolders(oom);
  ledger().RecordEvent(oom, holders);

  const Descriptor file(memfd_create("state", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(file.get(), sizeof(Region)), 0);
  const auto* const original = reinterpret_cast<const char*>(&ledger().region());
  const std::vector<std::pair<off_t, std::size_t>> parts = {
      {0, offsetof(Region, process) + 64},
      {offsetof(Region, devices), sizeof(DeviceRecord)},
      {offsetof(Region, events), sizeof(Event)},
      {offsetof(Region, modules), 16},
      {offsetof(Region, sites), 4 * sizeof(SiteRecord)},
      {offsetof(Region, evidence) + sizeof(EvidenceRecord), sizeof(EvidenceRecord)},
      {offsetof(Region, progress), 48},
      {offsetof(Region, holders), 3 * sizeof(Holder)},
      {offsetof(Region, frames), 24},
      {offsetof(Region, text), 64},
      {offsetof(Region, nesting), sizeof(NestingRecord)},
      {offsetof(Region, job), sizeof(JobRecord)},
      {offsetof(Region, timelines), 24}};
  std::mt19937 random(1);
  int read = 0;
  for (int round = 0; round < 400; ++round) {
    for (const auto& [offset, size] : parts)
      ASSERT_GT(pwrite(file.get(), original + offset, size, offset), 0);
    for (int damage = 0; damage < round % 40; ++damage) {
      const auto& [offset, size] = parts[random() % parts.size()];
      const auto byte = static_cast<unsigned char>(random());
      ASSERT_EQ(pwrite(file.get(), &byte, 1, offset + random() % size), 1);
    }
    try {
      const Report report =
          ReportOfState(ReadState(file), [](auto&, auto) { return SourceLines{}; });
      EXPECT_THAT(ToText(FromJson(ToJson(SummaryOf(report))), Detail::kFull),
                  testing::HasSubstr("result=warn"));
      EXPECT_TRUE(round % 40 != 0 || TotalBytes(report.leaks) == 300);
      ++read;
    } catch (const BadFile& problem) {
      EXPECT_THAT(problem.what(), testing::ContainsRegex("state file|should be"));
    }
  }
  EXPECT_GT(read, 200);
}

}  // namespace
}  // namespace cumemshim
