// What the command prints.
#pragma once

#include <chrono>
#include <string>

#include "reporter/formats/lines.h"

namespace cumemshim {

// On stderr.
void Say(const Lines& lines);
// On stdout; `is_text` allows colour. Says why, and returns false, if it cannot.
bool Show(const std::string& output, bool is_text);

// A counter on a terminal's stderr, once the work has taken a moment.
class Progress {
 public:
  Progress(const char* work, std::size_t total) : work_(work), total_(total) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Before each piece.
  void Step();

 private:
  const char* work_;
  std::size_t total_;
  std::size_t done_ = 0;
  std::chrono::steady_clock::time_point next_ =
      std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
};

}  // namespace cumemshim
