#include "shim/process/own_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "reporter/report_file.h"

namespace cumemshim {

Bytes OwnMemory(const Region& region) {
  const Bytes heap = HeapInUse();
  const auto page = static_cast<Bytes>(sysconf(_SC_PAGESIZE));
  std::vector<unsigned char> pages(RoundUp(sizeof(region), page) / page);
  mincore(const_cast<Region*>(&region), sizeof(region), pages.data());
  return heap + page * std::count_if(pages.begin(), pages.end(),
                                     [](int state) { return (state & 1) != 0; });
}

Bytes ProcessResident() {
  std::string figures;  // "size resident ...", in pages.
  if (!ReadFile("/proc/self/statm", kKiB, figures)) return 0;
  return std::strtoull(figures.c_str() + figures.find(' ') + 1, nullptr, 10) *
         sysconf(_SC_PAGESIZE);
}

}  // namespace cumemshim
