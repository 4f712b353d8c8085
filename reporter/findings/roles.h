// Works out what PyTorch's tensors are for, from their sites' Python frames and from what the shim
// has learnt of those sites. docs/python.md gives the rules for users. It reads only a snapshot, so
// it needs no lock.
#pragma once

#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "pool/model/snapshot.h"
#include "reporter/findings/site_index.h"
#include "reporter/model/report.h"

namespace cumemshim {

// Returns what a site or a layer held at the moment that is being described.
using HeldAt = absl::FunctionRef<Holding(const SiteSnapshot&)>;

// Says in which part of a program a site makes its tensors.
enum class Phase {
  kOther,
  kLoading,
  kForward,
  kKvCache,
  kBackward,
  kOptimizerState,
  kOptimizerStep,
};

Phase PhaseOf(const Snapshot& snapshot, const SiteSnapshot& site);
// Returns whether the site's stack passes through torch.utils.checkpoint.
bool IsCheckpointed(const Snapshot& snapshot, const SiteSnapshot& site);
// Returns whether the site's blocks are PyTorch's tensors, with either of its backends.
bool MakesPytorchTensors(const Snapshot& snapshot, const SiteSnapshot& site);

// Splits the tensors on one GPU. The role "other" has cuBLAS's workspaces, and the padding by which
// the allocator's blocks exceed parameters and their like.
Roles SplitByRole(const SiteIndex& sites, int device, HeldAt held_at);
// Does the same for one of many moments. `known` keeps each site's phase from call to call.
using KnownPhases = absl::flat_hash_map<SiteId, std::optional<Phase>>;
Roles SplitByRole(const SiteIndex& sites, int device, HeldAt held_at, KnownPhases& known);

}  // namespace cumemshim
