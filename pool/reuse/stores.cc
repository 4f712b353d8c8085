#include "pool/reuse/stores.h"

#include <algorithm>

namespace cumemshim {

void Stores::Configure(PoolMode mode, Limit most_idle, Bytes pinnable) {
  mode_ = mode;
  most_idle_ = most_idle;
  pinnable_ = pinnable;
}

void Stores::Open(Handle context, int device, absl::FunctionRef<void(const BlockStore&)> prepare) {
  if (!enabled()) return;
  const std::lock_guard lock(open_mutex_);
  DeviceAccount& account = ledger_.account(device);
  for (const Kind kind : {Kind::kDevice, Kind::kPinned}) {
    const Block like{
        .size = 1, .context = context, .kind = kind, .device = static_cast<std::int8_t>(device)};
    BlockStore* const store = For(like) == nullptr ? Vacant() : nullptr;
    if (store == nullptr) continue;
    prepare(*store);
    const bool is_counted = ledger_.Counts(like);
    const Bytes whole =
        std::min(is_counted ? std::min(account.total(), account.budget()) : kUnlimited,
                 kind == Kind::kPinned ? pinnable_ : kUnlimited);
    store->Open(like, {mode_, most_idle_.Of(whole), is_counted ? &account : nullptr});
  }
}

BlockStore* Stores::Vacant() {
  for (const auto& store : all()) {
    if (store->context() == Handle{}) return store.get();
  }
  const std::size_t count = count_;
  if (count == kMost) return nullptr;
  stores_[count] = std::make_unique<BlockStore>(count);
  count_ = count + 1;
  return stores_[count].get();
}

BlockStore* Stores::For(const Block& block) const {
  if (block.context == Handle{} || block.size == 0 || block.size >= Extents::kLargest / 2)
    return nullptr;
  for (const auto& store : all()) {
    if (store->context() == block.context && store->kind() == block.kind) return store.get();
  }
  return nullptr;
}

std::optional<Address> Stores::Locate(Address inside) const {
  for (const auto& store : all()) {
    if (const std::optional<Address> start = store->Locate(inside)) return start;
  }
  return std::nullopt;
}

bool Stores::Competes(const BlockStore& store, std::optional<int> device) const {
  if (store.context() == Handle{}) return false;
  if (!device) return store.kind() == Kind::kPinned;
  return store.device() == *device &&
         IsCounted(store.kind(), ledger_.region().devices[*device].integrated);
}

Bytes Stores::IdleBytes(int device) const {
  Bytes idle = 0;
  for (const auto& store : all()) idle += Competes(*store, device) ? store->idle_bytes() : 0;
  return idle;
}

std::vector<StoreContents> Stores::Read() const {
  std::vector<StoreContents> contents;
  for (const auto& store : all()) contents.push_back(store->Read());
  return contents;
}

}  // namespace cumemshim
