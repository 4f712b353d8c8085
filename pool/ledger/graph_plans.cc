#include "pool/ledger/graph_plans.h"

namespace cumemshim {

void GraphPlans::NodeAdded(Address address, const Block& block) {
  const std::lock_guard lock(mutex_);
  in_use_ = true;
  nodes_[address] = block;
}

void GraphPlans::GraphDestroyed(const MemoryNodes& nodes) {
  const std::lock_guard lock(mutex_);
  for (const Address address : nodes.allocations) nodes_.erase(address);
}

void GraphPlans::Instantiated(Handle executable, const MemoryNodes& nodes) {
  // A graph may use one address for several allocations in turn; only the last can outlive it.
  absl::flat_hash_map<Address, int> balance;
  for (const Address address : nodes.allocations) ++balance[address];
  for (const Address address : nodes.frees) --balance[address];

  const std::lock_guard lock(mutex_);
  GraphPlan plan;
  for (const auto& [address, net] : balance) {
    if (net < 0) plan.frees.push_back(address);
    if (net > 0 && nodes_.contains(address)) plan.allocates.push_back({address, nodes_[address]});
  }
  plans_.erase(executable);
  if (!plan.allocates.empty() || !plan.frees.empty()) {
    plans_[executable] = std::make_shared<GraphPlan>(std::move(plan));
  }
}

void GraphPlans::ExecutableDestroyed(Handle executable) {
  const std::lock_guard lock(mutex_);
  plans_.erase(executable);
}

std::shared_ptr<const GraphPlan> GraphPlans::PlanOf(Handle executable) const {
  const std::lock_guard lock(mutex_);
  const auto plan = plans_.find(executable);
  return plan == plans_.end() ? nullptr : plan->second;
}

}  // namespace cumemshim
