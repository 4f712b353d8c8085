#include "pool/figures.h"

#include <numeric>

namespace cumemshim {

Breakdown BreakDown(const BytesByPurpose& in_use, const BytesByPurpose& committed) {
  const auto idle = [&](Purpose purpose) {
    return SaturatingSub(committed[Index(purpose)], in_use[Index(purpose)]);
  };
  return {
      .in_use = std::accumulate(in_use.begin(), in_use.end(), Bytes{0}),
      .pool_idle = idle(Purpose::kPools) + idle(Purpose::kGraphs),
      .rounding = idle(Purpose::kBlocks) + idle(Purpose::kArrays) + idle(Purpose::kVirtual) +
                  idle(Purpose::kPinned) + idle(Purpose::kManaged),
      .context = idle(Purpose::kContext),
      .code = idle(Purpose::kCode),
      .local_memory = idle(Purpose::kLocalMemory),
      .objects = idle(Purpose::kObjects),
      .unattributed = idle(Purpose::kUnattributed),
  };
}

}  // namespace cumemshim
