// Adds up a snapshot's layers: PyTorch's modules and ggml's buffers. It reads only the snapshot, so
// it needs no lock.
#pragma once

#include <optional>

#include "pool/model/snapshot.h"
#include "reporter/findings/roles.h"
#include "reporter/model/report.h"

namespace cumemshim {

// Lists the largest `max_count` of one GPU's modules, and as many groups.
Modules SplitByModule(const Snapshot& snapshot, int device, HeldAt held_at, std::size_t max_count);
// Returns how much larger the blocks of parameters and buffers are than those tensors.
Bytes ParameterPadding(const Snapshot& snapshot, int device, HeldAt held_at);
// Returns the bytes of the parameters that need a gradient, without padding.
Bytes TrainableBytes(const Snapshot& snapshot, int device, HeldAt held_at);
// Returns the activations that a forward pass has yet to make, if the first few of a row of sibling
// layers keep theirs and the rest have not run. Otherwise it returns nothing.
std::optional<Bytes> ActivationsToCome(const Snapshot& snapshot, int device, HeldAt held_at);
// What a language model's logits take in a training step, in all their copies.
struct Logits {
  Bytes needed = 0;
  Bytes held = 0;
};
// Returns zeroes for another kind of model. `refused` is the size of the request that failed,
// unless layers before the head had yet to run.
Logits EstimateLogits(const Snapshot& snapshot, int device, HeldAt held_at,
                      std::optional<Bytes> refused);
// If a model has run only once or twice, returns how many parameters and buffers the models have.
// Otherwise it returns zero.
std::uint64_t ParameterCountInFirstStep(const Snapshot& snapshot);

GgmlBuffers SumGgmlBuffers(const Snapshot& snapshot, int device, HeldAt held_at);

}  // namespace cumemshim
