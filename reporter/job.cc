#include "reporter/job.h"

#include <sys/utsname.h>

#include <array>
#include <cstdlib>

#include "absl/strings/numbers.h"

namespace cumemshim {
namespace {

struct Launcher {
  const char* rank;
  const char* ranks;
};
// A launcher inside Slurm knows better than Slurm.
constexpr auto kLaunchers = std::to_array<Launcher>({
    {"RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_NTASKS"},
});

std::optional<std::uint32_t> NumberIn(const char* variable) {
  const char* const value = std::getenv(variable);
  std::uint32_t number = 0;
  return value != nullptr && absl::SimpleAtoi(value, &number) ? std::optional(number)
                                                              : std::nullopt;
}

}  // namespace

Job ThisJob() {
  utsname host{};
  uname(&host);
  for (const Launcher& launcher : kLaunchers) {
    if (const std::optional<std::uint32_t> rank = NumberIn(launcher.rank))
      return {rank, NumberIn(launcher.ranks).value_or(0), host.nodename};
  }
  return {.hostname = host.nodename};
}

}  // namespace cumemshim
