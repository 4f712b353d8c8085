#pragma once

#include <cstddef>

namespace cumemshim {

// What stands behind a region that is kept in a file. It is told of each part of the large tables
// before anything is written there.
class Backing {
 public:
  virtual void Cover(const void* begin, std::size_t size) = 0;

 protected:
  ~Backing() = default;
};

}  // namespace cumemshim
