#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "reporter/report.h"

namespace cumemshim {

// Bytes that are not UTF-8 are written as U+FFFD.
std::string ToJson(Report report);

// Says, in words for the user, why a file is not a report that this version can read.
class BadReport : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Throws BadReport. Fields that it does not know are passed over.
Report FromJson(std::string_view text);

}  // namespace cumemshim
