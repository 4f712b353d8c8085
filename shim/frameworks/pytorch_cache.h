// Empties PyTorch's cache without Python or its GIL.
#pragma once

namespace cumemshim {

// Does what torch.cuda.empty_cache() does, or says once that this version is not recognised. It
// takes the loader's lock and PyTorch's own, and PyTorch's exceptions pass through it.
void EmptyPytorchCache();

}  // namespace cumemshim
