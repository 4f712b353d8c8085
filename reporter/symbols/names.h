#pragma once

#include <string>
#include <string_view>

namespace cumemshim {

// Returns anything that is not a mangled C++ name as it is.
std::string Demangle(const std::string& symbol);

// "void ns::Buffer<int>::Grow(unsigned long) const" becomes "ns::Buffer::Grow".
std::string ShortName(std::string_view function);

inline std::string_view BaseName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

}  // namespace cumemshim
