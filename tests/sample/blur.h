#pragma once

#include <cstddef>

// Returns whether the GPU had room.
bool Blur(std::size_t bytes);
