#pragma once

#include <termios.h>

#include <optional>

#include "reporter/formats/lines.h"

namespace cumemshim {

// The whole terminal, which is given back as it was found.
class Screen {
 public:
  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  // What does not fit is cut off. The line at `heading` is highlighted.
  static void Draw(const Lines& lines, std::size_t heading);
  // Returns early when the terminal is resized, and false when the user wants to leave.
  bool Wait(double seconds);

 private:
  void Enter();
  void Leave();

  std::optional<termios> original_;
  int signals_ = -1;
};

}  // namespace cumemshim
