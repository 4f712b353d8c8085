#include "shim/os/read_only.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <span>

#include "shim/os/modules.h"

namespace cumemshim {

// The loader's lock keeps two threads from changing the same page's protection.
bool ReplaceWord(void** word, void* replacement) {
  const auto at = reinterpret_cast<std::uintptr_t>(word);
  const auto page_size = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  void* const page = reinterpret_cast<void*>(at / page_size * page_size);
  bool is_replaced = false;
  ForEachModule([&](const dl_phdr_info& module) {
    for (const ElfW(Phdr) & segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
      const std::uintptr_t begin = module.dlpi_addr + segment.p_vaddr;
      if (segment.p_type != PT_GNU_RELRO || at - begin >= segment.p_memsz) continue;
      // The loader protects only whole pages, so the end of the range may be writable.
      const bool is_protected = at < (begin + segment.p_memsz) / page_size * page_size;
      if (is_protected && mprotect(page, page_size, PROT_READ | PROT_WRITE) != 0) return;
      __atomic_store_n(word, replacement, __ATOMIC_RELEASE);
      if (is_protected) mprotect(page, page_size, PROT_READ);
      is_replaced = true;
    }
  });
  return is_replaced;
}

}  // namespace cumemshim
