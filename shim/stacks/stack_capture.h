#pragma once

#include "pool/region/site_table.h"
#include "shim/stacks/module_map.h"

namespace cumemshim {

// Finds the call site of the hook that this thread is in. Names are resolved later, in a report.
class StackCapture {
 public:
  explicit StackCapture(SiteTable& sites) : sites_(sites), modules_(sites) {}

  SiteId Capture(SiteKey key, int depth);

 private:
  SiteTable& sites_;
  ModuleMap modules_;
};

}  // namespace cumemshim
