// Changes words that the loader has made read-only, such as the entries of a vtable. It takes the
// loader's lock.
#pragma once

namespace cumemshim {

// Returns false, having changed nothing, if the word is in no module's read-only data after
// relocation, or cannot be written.
bool ReplaceWord(void** word, void* replacement);

// Saves the function first, since another thread may call the replacement at once.
template <typename Function>
bool ReplaceEntry(void** entry, Function*& original, Function* replacement) {
  original = reinterpret_cast<Function*>(*entry);
  return ReplaceWord(entry, reinterpret_cast<void*>(replacement));
}

}  // namespace cumemshim
