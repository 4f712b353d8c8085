#include "shim/process/log.h"

#include <spdlog/details/null_mutex.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include <atomic>

#include "reporter/report_file.h"
#include "shim/process/quiet_io.h"

namespace cumemshim {
namespace {

constinit std::atomic<LogLevel> threshold = LogLevel::kInfo;

// spdlog's own stderr sink goes through stdio, whose locks and buffers belong to the host.
class StderrSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    WriteToStderr({message.payload.data(), message.payload.size()});
  }
  void flush_() override {}
};

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  constexpr std::array kLevels = {spdlog::level::off, spdlog::level::warn, spdlog::level::info,
                                  spdlog::level::debug};
  return kLevels.at(Index(level));
}

}  // namespace

void SetLogLevel(LogLevel level) { threshold = level; }

bool Logs(LogLevel level) { return level <= threshold; }

void Log(LogLevel level, const Lines& lines) { LogText(level, JoinLines(lines)); }

void LogText(LogLevel level, std::string_view text) {
  // Messages are rare, and a logger that lasts for one has nothing to mend at fork or exit.
  spdlog::logger logger("cumemshim", std::make_shared<StderrSink>());
  logger.set_level(ToSpdlog(threshold));
  logger.log(ToSpdlog(level), spdlog::string_view_t(text.data(), text.size()));
}

void WriteToStderr(std::string_view text) {
  const QuietIo quiet;
  WriteAll(STDERR_FILENO, text);
}

}  // namespace cumemshim
