// The findings about one process. Every format is written from this, and JSON is read back into
// it. Categories are words rather than enums, so that a report with newer ones still opens.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pool/figures.h"

namespace cumemshim {

inline constexpr int kReportSchema = 1;

// What is not known is empty, or zero.
struct StackFrame {
  std::string function;
  std::string file;
  std::uint64_t line = 0;
  std::string module;
  std::uint64_t offset = 0;
};

// Where a call came from.
struct Origin {
  std::string call;   // The CUDA function; the frames inside it are left out of the stack.
  std::string owner;  // The library or allocator that made the call; empty for the program.
  std::vector<StackFrame> stack;
  std::optional<std::size_t> user_frame;  // The innermost frame of the user's own code.
};

// Memory held by one call site.
struct Finding {
  std::string id;
  std::string kind;
  int device = 0;
  Bytes bytes = 0;
  std::uint64_t count = 0;
  std::uint64_t abandoned_count = 0;  // Of `count`: never freed, but gone with their context.
  std::string reason;                 // Why it is retained: "cache" or "library_state".
  Origin origin;
};

struct DeviceReport {
  int index = 0;
  std::string uuid;
  std::string name;
  bool integrated = false;
  Bytes total = 0;
  std::optional<Bytes> budget;
  std::string committed_source;
  bool before_teardown = false;  // `now` is from just before the last context was destroyed.
  Breakdown now;
  Breakdown at_peak;
  Peaks peak;
};

struct AllocatorReport {
  std::string allocator;
  int device = 0;
  Bytes reserved = 0;
  Bytes in_use = 0;
  Bytes releasable = 0;
  Bytes trapped = 0;
  Bytes largest_free = 0;
  std::vector<Finding> held_by;
  Bytes release_threshold = 0;
  std::optional<Origin> created_at;
  std::optional<Origin> threshold_set_at;
};

struct EventReport {
  std::string type;
  std::string cause;
  int device = 0;
  Bytes requested = 0;
  Bytes committed = 0;
  Bytes limit = 0;
  double seconds = 0;
  std::uint64_t count = 1;
  Origin origin;
};

struct EventCounts {
  std::uint64_t warnings = 0;
  std::uint64_t ooms = 0;
  std::uint64_t bad_frees = 0;
};

struct HostReport {
  Level pinned;
  Level managed;
};

struct Report {
  std::int64_t pid = 0;
  std::string command;
  double seconds = 0;
  bool complete = true;
  // Otherwise the program is still running, and `leaks` is only what is live.
  bool at_exit = true;
  std::string verdict;
  std::vector<std::string> failed_gates;
  // What the shim knows that it could not see.
  std::vector<std::string> blind_spots;

  std::vector<DeviceReport> devices;
  HostReport host;
  std::vector<Finding> leaks;
  std::vector<Finding> retained;
  std::vector<Finding> peak_holders;
  std::vector<AllocatorReport> fragmentation;
  std::vector<EventReport> events;
  EventCounts event_counts;
};

inline Bytes TotalBytes(const std::vector<Finding>& findings) {
  Bytes total = 0;
  for (const Finding& finding : findings) total += finding.bytes;
  return total;
}

}  // namespace cumemshim
