#pragma once

#include <string_view>

#include "pool/settings/settings.h"
#include "reporter/formats/lines.h"

namespace cumemshim {

// At load, to notice later if descriptor 2 has become one of the program's data files.
void RememberStderr();
void SetLogLevel(LogLevel level);
bool Logs(LogLevel level);

// Each message is one write, so that those of several processes do not interleave.
void Log(LogLevel level, const Lines& lines);
// For text that already has its prefixes.
void LogText(LogLevel level, std::string_view text);
// Whatever the level. A closed or broken stderr does no harm.
void WriteToStderr(std::string_view text);
// Gets what was written to the disk, if stderr is a file.
void SyncStderr();

}  // namespace cumemshim
