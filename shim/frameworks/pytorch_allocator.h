// Reaches PyTorch's allocator objects through their vtables, without Python or its GIL. All of
// these take the loader's lock.
#pragma once

namespace cumemshim {

// Does what torch.cuda.empty_cache() does, or says once that this version is not recognised. It
// takes PyTorch's own lock, and PyTorch's exceptions pass through it.
void EmptyPytorchCache();

// If PyTorch is loaded, hooks the calls that tell what was asked of its device and pinned
// allocators, and when a thread allocates for a graph or a MemPool.
void HookPytorchOnce();
bool AllocatesForPrivatePool();

}  // namespace cumemshim
