// A layer is a part of a model: one of PyTorch's modules, or all of ggml's buffers. Its amounts are
// kept in sites of the kind kLayer, one for each use that it has for memory, so that they get
// peaks, state files and OOM reports as any site does. The use is the site's `call`, and the
// layer's label is its `kernel`.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "pool/base/units.h"

namespace cumemshim {

// A module's parameters are frozen or trainable. Its buffers count as frozen.
inline constexpr std::string_view kFrozenUse = "frozen";
inline constexpr std::string_view kTrainableUse = "trainable";
inline constexpr std::string_view kActivationsUse = "activations";

// These are the uses of ggml's buffers, which have no label.
inline constexpr std::string_view kGgmlWeightsUse = "ggml weights";
inline constexpr std::string_view kGgmlKvCacheUse = "ggml KV cache";
inline constexpr std::string_view kGgmlComputeUse = "ggml compute";
inline constexpr std::string_view kGgmlOtherUse = "ggml other";

struct LayerLabel {
  std::string type;  // This is the module's class.
  std::string name;  // It is like "model.layers.3.mlp", and is empty for the outermost module.
  // These describe its weight if that is a matrix, and are zero otherwise.
  std::uint64_t rows = 0;
  Bytes row_bytes = 0;

  std::string Encode() const { return absl::StrCat(rows, "\n", row_bytes, "\n", type, "\n", name); }
  static LayerLabel Decode(const std::string& text) {
    std::vector<std::string> parts = absl::StrSplit(text, absl::MaxSplits('\n', 3));
    parts.resize(4);
    LayerLabel label{parts[2], parts[3]};
    if (!absl::SimpleAtoi(parts[0], &label.rows) || !absl::SimpleAtoi(parts[1], &label.row_bytes))
      label.rows = label.row_bytes = 0;
    return label;
  }
};

}  // namespace cumemshim
