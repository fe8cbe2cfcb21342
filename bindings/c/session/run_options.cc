#include "c/session/run_options.h"

#include "c/table/entries.h"
#include "c/table/status.h"

namespace ortolan::capi {

void CreateRunOptions(OrtRunOptions*& out) { out = new OrtRunOptions(); }
void ReleaseRunOptions(OrtRunOptions* options) { delete options; }

void RunOptionsSetTerminate(OrtRunOptions& options) { *options.terminate = true; }
void RunOptionsUnsetTerminate(OrtRunOptions& options) { *options.terminate = false; }

void RunOptionsSetRunLogVerbosityLevel(OrtRunOptions& options, int level) { options.log_verbosity = level; }
void RunOptionsGetRunLogVerbosityLevel(const OrtRunOptions& options, int& out) { out = options.log_verbosity; }
void RunOptionsSetRunLogSeverityLevel(OrtRunOptions& options, int level) { options.log_severity = level; }
void RunOptionsGetRunLogSeverityLevel(const OrtRunOptions& options, int& out) { out = options.log_severity; }
void RunOptionsSetRunTag(OrtRunOptions& options, Text tag) { options.tag = tag; }
void RunOptionsGetRunTag(const OrtRunOptions& options, const char*& out) { out = options.tag.c_str(); }
const char* GetRunConfigEntry(const OrtRunOptions& options, Text key) { return Lookup(options.config, key); }

void AddRunConfigEntry(OrtRunOptions& options, Text key, Text value) {
  if (key.empty()) Refuse("the key of a config entry is empty");
  options.config[std::string(key)] = value;
}

}  // namespace ortolan::capi
