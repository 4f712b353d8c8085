// This file lists every setting once. The parser, the command's flags and help, and the test that
// checks the manual are all generated from this list.
//
// The arguments of SETTING are the name after CUMEMSHIM_, its heading in the help, the function that
// parses the value, the placeholder that the help shows for it, and a description that gives the
// accepted forms.
SETTING(BUDGET, "Limits", ParseBudget, "SIZE",
        "a cap on committed memory for each GPU: a size such as 4GiB, a share such as 50%, or a "
        "list by ordinal or UUID such as 0=4GiB,1=25%")
SETTING(HOST_BUDGET, "Limits", ParseHostBudget, "SIZE", "a cap on pinned host memory: a size such as 4GiB, or a share of RAM such as 25%")
SETTING(GROUP, "Limits", ParseGroup, "NAME",
        "a name of up to 100 bytes; this user's processes that give the same one share the budgets")
SETTING(MIN_AVAILABLE, "Limits", ParseMinAvailable, "SIZE",
        "the system RAM that an allocation must leave available: a size such as 400MiB, or a share of RAM such as 5%")
SETTING(SYSTEM_ROOT, "Tracking", ParseSystemRoot, "FOLDER", "the folder that holds the machine's proc/ and sys/, where a container mounts the host's")
SETTING(WARN, "Limits", ParseWarn, "SIZE",
        "the level at which to warn: a size such as 3GiB, a share of the budget (else of what the device can "
        "give) such as 90%, or off")
SETTING(ON_OOM, "Limits", ParseOnOom, "WAYS",
        "how to survive running out: reclaim empties other libraries' caches, spill uses host RAM; either, both, or none")
SETTING(SPILL_LIMIT, "Limits", ParseSpillLimit, "SIZE",
        "the most RAM to spill to: a size such as 16GiB, or a share of what is available such as 50%")
SETTING(FAIL_ON, "Gates", ParseFailOn, "GATES", "the findings that fail the run: any of lost, leak, growth, oom, regression, bad_free, spill, or none")
SETTING(EXIT_CODE, "Gates", ParseExitCode, "N", "the exit status when a gate fails: 1 to 255")
SETTING(BASELINE, "Gates", ParseBaseline, "FILE", "an earlier JSON report to compare the peaks with; %r is the rank")
SETTING(TOLERANCE, "Gates", ParseTolerance, "SIZE",
        "how far a peak may exceed the baseline's: a share such as 5%, a size such as 64MiB, or 0")
SETTING(SUPPRESSIONS, "Gates", ParseSuppressionsPath, "FILE", "a file of leak:PATTERN and growth:PATTERN lines, for findings to accept")
SETTING(REPORT, "Output", ParseReport, "FILES",
        "files to write at exit, separated by commas, ending in .json, .txt, .html, .xml (JUnit), .md, "
        ".pb.gz (pprof), .trace.json (Perfetto) or .prom (OpenMetrics, also while it runs); - is standard "
        "output, %p the pid, %r the rank, %h the host")
SETTING(REFRESH, "Output", ParseRefresh, "SECONDS", "the time between two writes of a .prom report: 1 to 3600 seconds")
SETTING(STATE_DIR, "Output", ParseStateDir, "FOLDER", "the folder where a running process keeps its state file, or off")
SETTING(FAIL_NTH, "Limits", ParseFailNth, "N", "the allocation call to refuse, counting from 1, to test recovery")
SETTING(STACKS, "Tracking", ParseStacks, "N", "the frames to keep for each call site: 0 to 256")
SETTING(FRAMEWORKS, "Tracking", ParseFrameworks, "on|off",
        "whether to see inside CuPy, JAX, ggml and PyTorch's modules, and to look at Python's objects: on or off")
SETTING(NVTX, "Tracking", ParseNvtx, "on|off", "whether NVTX ranges become scopes: on or off")
SETTING(POOL, "Pool", ParsePool, "MODE",
        "what becomes of cudaMalloc's and cudaMallocHost's blocks: track passes them on, cache reuses "
        "them whole, arena cuts them from slabs")
SETTING(POOL_IDLE, "Pool", ParsePoolIdle, "SIZE",
        "the most that cache or arena keeps idle for each context: a size such as 1GiB, or a share such as 10%")
SETTING(POOL_FREE, "Pool", ParsePoolFree, "wait|defer",
        "whether a free in cache or arena waits for the GPU, as cudaFree does, or returns at once: wait or defer")
SETTING(CUPTI, "Tracking", ParseCupti, "on|off", "whether CUPTI audits the ledger: on or off")
SETTING(LOG, "Output", ParseLog, "LEVEL", "the level of messages on stderr: off, warn, info or debug")
