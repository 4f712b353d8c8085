#pragma once

#include <elf.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cumemshim {

// The build id in a run of ELF notes, in hexadecimal; empty if there is none.
std::string BuildIdInNotes(std::string_view notes);

// Reads function names from a 64-bit ELF file, so that the library needs no helper for them. A file
// that is missing or malformed has no sections.
class ElfFile {
 public:
  explicit ElfFile(const std::string& path);
  ~ElfFile();
  ElfFile(const ElfFile&) = delete;
  ElfFile& operator=(const ElfFile&) = delete;

  std::string BuildId() const;
  // Whether the file has line tables, or names another file that has.
  bool MayHaveLines() const;
  // The mangled name of the function around each of the sorted addresses, or an empty string.
  std::vector<std::string> FunctionsAt(std::span<const std::uint64_t> addresses) const;

 private:
  std::string_view Slice(std::uint64_t offset, std::uint64_t size) const;
  std::string_view Contents(std::size_t section) const;

  std::string_view image_;
  std::vector<Elf64_Shdr> sections_;
  std::size_t names_section_ = 0;
};

}  // namespace cumemshim
