// Sees inside CuPy's memory pools.
#pragma once

namespace cumemshim {

// Is told of each extension module that Python is about to start, by the name of its PyInit
// function. Once CuPy's pool has been imported, this hooks it.
void NoteExtensionModule(const char* symbol);
// Says once if that could not be done. It is called after CUDA has started, since until then a
// process must see nothing of us.
void SayIfCupyIsUnrecognised();
// Frees the idle blocks of CuPy's pool on the current GPU. It takes the GIL, and CuPy must have
// been hooked.
void EmptyCupyCache();

}  // namespace cumemshim
