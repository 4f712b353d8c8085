// Streams, events and the state of captures.
#include <utility>

#include "tests/sim/driver.h"

namespace sim {
namespace {

thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

}  // namespace

CUstream RealStream(CUstream stream) {
  return stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD ? nullptr : stream;
}

bool BreaksCapture() {
  if (capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  bool breaks = false;
  for (CUstream stream : TheDriver().capturing) {
    const bool is_own = stream->capture_thread == std::this_thread::get_id();
    if (is_own ? stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED
               : stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                     capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
      breaks = stream->capture_broken = true;
  }
  return breaks;
}

}  // namespace sim

CUresult cuStreamCreate(CUstream* out, unsigned /*flags*/) {
  SIM_ENTER_CONTEXT();
  // Taken in steps as streams are made, and kept when they are destroyed.
  if (++context->stream_count % 4 == 0) {
    context->own_memory.push_back(sim::AllocateVideo(context->gpu, sim::kBlock));
  }
  *out = new CUstream_st{context};
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  SIM_ENTER();
  driver.capturing.erase(stream);
  delete stream;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream /*stream*/) {
  SIM_ENTER_CONTEXT();
  if (sim::BreaksCapture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  sim::WaitForKernels(context);
  sim::ReleaseIdlePools(/*ignore_thresholds=*/false);
  return CUDA_SUCCESS;
}

// A context's streams are one queue here.
CUresult cuStreamQuery(CUstream stream) {
  SIM_ENTER();
  return std::chrono::steady_clock::now() < stream->context->busy_until ? CUDA_ERROR_NOT_READY
                                                                        : CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream /*stream*/, CUhostFn function, void* data) {
  SIM_ENTER_CONTEXT();
  context->host_functions.emplace_back(function, data);
  if (std::chrono::steady_clock::now() >= context->busy_until) sim::WaitForKernels(context);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* out) {
  *out = sim::RealStream(stream) != nullptr ? stream->context : sim::Current();
  return *out != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  SIM_ENTER();
  driver.capturing.insert(stream);
  stream->capture_broken = false;
  stream->capture_mode = mode;
  stream->capture_thread = std::this_thread::get_id();
  return cuGraphCreate(&stream->capture, 0);
}

#if CUDA_VERSION >= 12030
CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode* /*after*/,
                                     const CUgraphEdgeData* /*edges*/, size_t /*count*/,
                                     CUstreamCaptureMode mode) {
  const CUresult result = cuStreamBeginCapture(stream, mode);
  return result == CUDA_SUCCESS ? cuGraphDestroy(std::exchange(stream->capture, graph)) : result;
}
#endif

#if CUDA_VERSION >= 12030 && CUDA_VERSION < 13030
// This is from CUDA 13.3.
SIM_EXPORT CUresult cuStreamBeginRecaptureToGraph(CUstream stream, CUstreamCaptureMode mode,
                                                  CUgraph graph, void* /*callback*/,
                                                  void* /*data*/) {
  return cuStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0, mode);
}
#endif

CUresult cuStreamEndCapture(CUstream stream, CUgraph* out) {
  SIM_ENTER();
  driver.capturing.erase(stream);
  *out = std::exchange(stream->capture, nullptr);
  return stream->capture_broken ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const bool capturing = sim::RealStream(stream) != nullptr && stream->capture != nullptr;
  *status = capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, sim::capture_mode);
  return CUDA_SUCCESS;
}

struct CUevent_st {
  CUcontext context = nullptr;
  std::chrono::steady_clock::time_point reached_at;
};

CUresult cuEventCreate(CUevent* out, unsigned /*flags*/) {
  SIM_ENTER_CONTEXT();
  *out = new CUevent_st{context};
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
  SIM_ENTER();
  if (context->broken) return CUDA_ERROR_ILLEGAL_ADDRESS;
  // In whatever mode.
  for (CUstream stream : driver.capturing) stream->capture_broken = true;
  if (!driver.capturing.empty()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  event->reached_at = context->busy_until;
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  SIM_ENTER();
  if (sim::BreaksCapture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (std::chrono::steady_clock::now() < event->reached_at) return CUDA_ERROR_NOT_READY;
  if (event->context->busy_until <= event->reached_at) sim::WaitForKernels(event->context);
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  SIM_ENTER();
  if (sim::BreaksCapture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  std::this_thread::sleep_until(event->reached_at);
  return cuEventQuery(event);
}
