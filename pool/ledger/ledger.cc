#include "pool/ledger/ledger.h"

namespace cumemshim {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

}  // namespace

Ledger::Ledger(Region& region) : region_(region), sites_(region), pools_(region), events_(region) {}

void Ledger::AddDevice(const DeviceInfo& info, Limit warn) {
  const std::uint32_t device = region_.device_count;
  DeviceRecord& record = region_.devices[device];
  record.uuid = sites_.InternText(info.uuid);
  record.name = sites_.InternText(info.name);
  record.integrated = info.integrated;
  record.total = info.total;
  record.budget = info.budget;
  accounts_[device] = std::make_unique<DeviceAccount>(record, warn);
  region_.device_count = device + 1;
}

SiteRecord& Ledger::SiteBeforeChange(const Block& block) {
  SiteRecord& site = region_.sites[Index(block.site)];
  const std::uint64_t epoch = region_.devices[site.device].peak_epoch.load(kRelaxed);
  if (site.epoch.load(kRelaxed) != epoch) {
    site.bytes_at_peak.store(site.bytes.load(kRelaxed), kRelaxed);
    site.count_at_peak.store(site.count.load(kRelaxed), kRelaxed);
    site.epoch.store(epoch, kRelaxed);
  }
  return site;
}

LevelRecord& Ledger::HostLevel(Kind kind) {
  return kind == Kind::kManaged ? region_.managed : region_.pinned;
}

void Ledger::Charge(const Block& block) {
  // The site comes first: a peak that this block sets must find it there.
  SiteRecord& site = SiteBeforeChange(block);
  site.bytes.fetch_add(block.size, kRelaxed);
  site.count.fetch_add(1, kRelaxed);
  if (IsOnGpu(block.kind)) {
    account(block.device).AddInUse(PurposeOf(block.kind), block.size);
  } else {
    LevelRecord& level = HostLevel(block.kind);
    RaisePeak(level.peak, level.now.fetch_add(block.size, kRelaxed) + block.size);
  }
}

void Ledger::Credit(const Block& block) {
  SiteRecord& site = SiteBeforeChange(block);
  site.bytes.fetch_sub(block.size, kRelaxed);
  site.count.fetch_sub(1, kRelaxed);
  if (IsOnGpu(block.kind)) {
    account(block.device).RemoveInUse(PurposeOf(block.kind), block.size);
  } else {
    HostLevel(block.kind).now.fetch_sub(block.size, kRelaxed);
  }
}

void Ledger::Abandon(const Block& block) {
  Credit(block);
  SiteRecord& site = region_.sites[Index(block.site)];
  site.abandoned_bytes += block.size;
  ++site.abandoned_count;
}

void Ledger::ForgetAbandoned(int device) {
  for (std::uint32_t i = 0, count = region_.site_count; i < count; ++i) {
    SiteRecord& site = region_.sites[i];
    if (site.device == device) site.abandoned_bytes = site.abandoned_count = 0;
  }
}

void Ledger::Commit(Bytes admitted, const Commitment& granted) {
  if (granted.pool != PoolId::kNone && granted.size != 0) {
    pools_.AddChunk(granted.pool, granted.size);
  }
  account(granted.device).Settle(admitted, granted.purpose, granted.size);
}

void Ledger::Release(const Commitment& commitment) {
  if (commitment.pool != PoolId::kNone) pools_.RemoveChunk(commitment.pool, commitment.size);
  account(commitment.device).Release(commitment.purpose, commitment.size);
}

}  // namespace cumemshim
