#include "shim/hooks/graph_budget.h"

#include "absl/cleanup/cleanup.h"

namespace cumemshim {
namespace {

Handle StreamKey(CUstream stream) {
  // Any thread-local address tells one thread's default stream from another's.
  return stream == CU_STREAM_PER_THREAD ? HandleOf(&current_call) : HandleOf(stream);
}

Bytes GraphPool(Shim& shim, int device) {
  return shim.ledger().account(device).Read().committed[Index(Purpose::kGraphs)];
}

// What an earlier launch of this graph left is reused, or else the launch fails.
Bytes Occupied(Shim& shim, const GraphPlan& plan, int device) {
  Bytes occupied = shim.ledger().region().devices[device].in_use[Index(Purpose::kGraphs)];
  for (const auto& [address, block] : plan.allocates) {
    if (block.device == device && shim.pool().Find(address))
      occupied = SaturatingSub(occupied, block.size);
  }
  return occupied;
}

}  // namespace

bool ForwardWithinBudget(Interception& interception, const GraphPlan& plan, CUstream stream) {
  Shim& shim = interception.shim();
  std::vector<std::pair<int, GraphRoom::Launch>> begun;
  const absl::Cleanup end = [&] {
    for (const auto& [device, launch] : begun) {
      shim.pool().graph_room(device).End(launch, interception.result() == CUDA_SUCCESS,
                                         GraphPool(shim, device));
    }
  };
  for (const auto& [device, footprint] : plan.footprint) {
    if (!shim.ledger().HasDevice(device) || !shim.ledger().account(device).HasBudget()) continue;
    shim.fallback().Refresh(device);
    const GraphRoom::Launch launch{plan.serial, StreamKey(stream), footprint,
                                   GraphPool(shim, device), Occupied(shim, plan, device)};
    begun.emplace_back(device, launch);
    const Bytes growth = shim.pool().graph_room(device).Begin(launch);
    if (growth != 0 && !interception.Reserve(device, Need::kGraph, growth)) break;
  }
  return interception.Forward();
}

}  // namespace cumemshim
