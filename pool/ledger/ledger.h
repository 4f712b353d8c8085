#pragma once

#include <array>
#include <memory>
#include <string>

#include "pool/ledger/block.h"
#include "pool/ledger/device_account.h"
#include "pool/region/event_log.h"
#include "pool/region/pool_table.h"
#include "pool/region/site_table.h"

namespace cumemshim {

struct DeviceInfo {
  std::string uuid;
  std::string name;
  bool integrated = false;
  Bytes total = 0;
  Bytes budget = kUnlimited;
};

// A piece of memory that the kernel gave, as it was charged and will be credited.
struct Commitment {
  int device = 0;
  Purpose purpose = Purpose::kUnattributed;
  PoolId pool = PoolId::kNone;
  Bytes size = 0;
};

// Keeps the region's totals for each GPU, site and pool in step. It knows amounts, not addresses.
class Ledger {
 public:
  explicit Ledger(Region& region);

  // Called by one thread, in the order of CUDA's ordinals, at most kMaxDevices times.
  void AddDevice(const DeviceInfo& info, Limit warn);
  int device_count() const { return static_cast<int>(region_.device_count); }
  bool HasDevice(int device) const { return device >= 0 && device < device_count(); }

  void Charge(const Block& block);
  void Credit(const Block& block);
  // Credits a block that went with its context, but remembers that it was never freed.
  void Abandon(const Block& block);
  void ForgetAbandoned(int device);

  // Follows DeviceAccount::Admit. A commitment of size 0 means that the kernel said no.
  void Commit(Bytes admitted, const Commitment& granted);
  void Release(const Commitment& commitment);

  DeviceAccount& account(int device) const { return *accounts_[device]; }
  const Region& region() const { return region_; }
  SiteTable& sites() { return sites_; }
  PoolTable& pools() { return pools_; }
  EventLog& events() { return events_; }

 private:
  SiteRecord& SiteBeforeChange(const Block& block);
  LevelRecord& HostLevel(Kind kind);

  Region& region_;
  std::array<std::unique_ptr<DeviceAccount>, kMaxDevices> accounts_;
  SiteTable sites_;
  PoolTable pools_;
  EventLog events_;
};

}  // namespace cumemshim
