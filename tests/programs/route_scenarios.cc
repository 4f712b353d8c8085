// Every route to GPU memory, taken in small steps until a budget says no.
#include <functional>
#include <map>
#include <vector>

#include "tests/programs/kernels.h"
#include "tests/programs/scenario.h"

namespace {

using Undo = std::vector<std::function<CUresult()>>;
// Takes one step, and if that succeeds adds what undoes it.
using Route = std::function<CUresult(Undo&)>;

constexpr std::size_t kStep = 32 * kMiB;

CUresult IfMade(CUresult result, Undo& undo, const std::function<CUresult()>& free) {
  if (result == CUDA_SUCCESS) undo.push_back(free);
  return result;
}

Route Blocks(const std::function<CUresult(CUdeviceptr*)>& allocate) {
  return [=](Undo& undo) {
    CUdeviceptr block = 0;
    const CUresult result = allocate(&block);
    return IfMade(result, undo, [=] { return cuMemFree(block); });
  };
}

CUresult MapAndRelease(Undo& undo) {
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr at = 0;
  const CUmemAllocationProp properties = OnDevice(0);
  if (const CUresult error = cuMemCreate(&handle, kStep, &properties, 0)) return error;
  CHECK(cuMemAddressReserve(&at, kStep, 0, 0, 0));
  CHECK(cuMemMap(at, kStep, 0, handle, 0));
  undo.emplace_back([=] { return cuMemAddressFree(at, kStep); });
  return IfMade(cuMemRelease(handle), undo, [=] { return cuMemUnmap(at, kStep); });
}

CUresult MakeArray(Undo& undo) {
  const CUDA_ARRAY_DESCRIPTOR shape{3000, 3000, CU_AD_FORMAT_FLOAT, 1};
  CUarray array = nullptr;
  const CUresult result = cuArrayCreate(&array, &shape);
  return IfMade(result, undo, [=] { return cuArrayDestroy(array); });
}

CUgraph Capture(CUstream stream, const std::function<void()>& work) {
  CUgraph graph = nullptr;
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  work();
  CHECK(cuStreamEndCapture(stream, &graph));
  return graph;
}

CUgraphExec Instantiate(CUgraph graph) {
  CUgraphExec executable = nullptr;
  CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  CHECK(cuGraphDestroy(graph));
  return executable;
}

CUgraph Scratch(std::size_t size, CUstream stream) {
  return Capture(stream, [&] {
    CUdeviceptr block = 0;
    CHECK(cuMemAllocAsync(&block, size, stream));
    CHECK(cuMemFreeAsync(block, stream));
  });
}

Route AllocatingGraphs(const std::vector<std::size_t>& sizes) {
  return [=](Undo& undo) {
    static CUstream stream = NewStream();
    std::vector<CUdeviceptr> blocks;
    CUgraphExec executable = Instantiate(Capture(stream, [&] {
      for (const std::size_t size : sizes)
        CHECK(cuMemAllocAsync(&blocks.emplace_back(), size, stream));
    }));
    const CUresult result = cuGraphLaunch(executable, stream);
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuGraphExecDestroy(executable));
    for (const CUdeviceptr block : blocks) IfMade(result, undo, [=] { return cuMemFree(block); });
    return result;
  };
}

// Each graph is larger than the last, and takes over its memory.
Route GrowingGraphs(const std::function<CUresult(CUgraph, CUstream)>& use) {
  return [=](Undo& undo) {
    static CUstream stream = NewStream();
    const CUresult result = use(Scratch((undo.size() + 1) * 2 * kStep, stream), stream);
    CHECK(cuStreamSynchronize(stream));
    return IfMade(result, undo, [] { return CUDA_SUCCESS; });
  };
}

CUresult InstantiateAndUpload(CUgraph graph, CUstream stream) {
  CUDA_GRAPH_INSTANTIATE_PARAMS parameters{.flags = CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD,
                                           .hUploadStream = stream};
  CUgraphExec executable = nullptr;
  return cuGraphInstantiateWithParams(&executable, graph, &parameters);
}

// Each stays busy on a stream of its own, so none can have another's memory.
CUresult LaunchOnNewStream(Undo& undo) {
  static const Kernel spin = LoadSpin();
  CUstream stream = NewStream();
  CUgraphExec executable = Instantiate(Capture(stream, [&] {
    CUdeviceptr block = 0;
    CHECK(cuMemAllocAsync(&block, 2 * kStep, stream));
    CHECK(Launch(spin, 300'000'000, stream));
    CHECK(cuMemFreeAsync(block, stream));
  }));
  return IfMade(cuGraphLaunch(executable, stream), undo, [] { return CUDA_SUCCESS; });
}

CUresult ResetStack() { return cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2 * kKiB); }
std::size_t NextStack(const Undo& undo) { return 2 * kKiB + (undo.size() + 1) * 128; }

CUresult NewContext(Undo& undo) {
  CUcontext context = nullptr;
  if (const CUresult error = cuCtxCreate_v2(&context, 0, 0)) return error;
  return IfMade(cuCtxPopCurrent(&context), undo, [=] { return cuCtxDestroy(context); });
}

Route RouteNamed(const std::string& name) {
  const std::map<std::string, Route> routes = {
      {"plain", Blocks([](CUdeviceptr* block) { return cuMemAlloc(block, kStep); })},
      {"odd", Blocks([](CUdeviceptr* block) { return cuMemAlloc(block, 2 * kMiB + 1); })},
      {"async",
       Blocks([](CUdeviceptr* block) { return cuMemAllocAsync(block, kStep + 1, nullptr); })},
      {"pool", Blocks([](CUdeviceptr* block) {
         static CUmemoryPool pool = NewPool();
         return cuMemAllocFromPoolAsync(block, kStep, pool, nullptr);
       })},
      {"virtual", MapAndRelease},
      {"array", MakeArray},
      {"graph", AllocatingGraphs({2 * kStep})},
      {"graph_tiny", AllocatingGraphs({kMiB})},
      {"graph_odd", AllocatingGraphs({100 * kMiB, 33 * kMiB, 70 * kMiB})},
      {"graph_scratch", GrowingGraphs([](CUgraph graph, CUstream stream) {
         return cuGraphLaunch(Instantiate(graph), stream);
       })},
      {"graph_upload", GrowingGraphs([](CUgraph graph, CUstream stream) {
         return cuGraphUpload(Instantiate(graph), stream);
       })},
      {"graph_instantiate", GrowingGraphs(InstantiateAndUpload)},
      {"graph_streams", LaunchOnNewStream},
      {"local_memory",
       [](Undo& undo) { return IfMade(Launch(LoadBigFrame(NextStack(undo))), undo, ResetStack); }},
      {"stack_limit",
       [](Undo& undo) {
         return IfMade(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, NextStack(undo)), undo, ResetStack);
       }},
      {"context", NewContext},
      {"managed", Blocks([](CUdeviceptr* block) {
         return cuMemAllocManaged(block, kStep, CU_MEM_ATTACH_GLOBAL);
       })},
      {"heap", [](Undo& /*undo*/) {
         CHECK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 3 * kGiB));
         CUcontext other = nullptr;
         CHECK(cuCtxCreate_v2(&other, 0, 0));
         CHECK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 16 * kMiB));
         CHECK(cuCtxDestroy(other));
         return Launch(LoadUseHeap(), 16);
       }}};
  return routes.at(name);
}

}  // namespace

SCENARIO(TakeRoute) {
  StartCuda();
  CUstream stream = NewStream();
  const Kernel framed = LoadBigFrame(2 * kKiB);
  CHECK(Launch(framed));
  CUgraphExec earlier = Instantiate(Capture(stream, [&] { CHECK(Launch(framed, 0, stream)); }));
  CHECK(cuCtxSynchronize());

  const Route route = RouteNamed(std::getenv("ROUTE"));
  Undo undo;
  CUresult result = CUDA_SUCCESS;
  for (int step = 0; step < 1000 && result == CUDA_SUCCESS; ++step) result = route(undo);
  CHECK_FAILS(result, CUDA_ERROR_OUT_OF_MEMORY);
  Fact("steps", undo.size());
  CHECK(cuGraphLaunch(earlier, stream));
  CHECK(cuCtxSynchronize());
  Checkpoint("full");
  usleep(20'000);  // For whoever is watching.

  const bool made_any = !undo.empty();
  for (; !undo.empty(); undo.pop_back()) CHECK(undo.back()());
  CHECK(cuCtxSynchronize());
  CHECK(cuDeviceGraphMemTrim(0));
  Checkpoint("freed");
  CHECK(Launch(LoadSpin()));
  CHECK(cuGraphLaunch(earlier, stream));
  if (made_any) CHECK(route(undo));
  CHECK(cuCtxSynchronize());
}

// A graph that takes most of the budget keeps running in the memory that it has.
SCENARIO(RelaunchLargeGraphs) {
  StartCuda();
  CUstream stream = NewStream();
  CUstream other = NewStream();
  CUgraphExec large = Instantiate(Scratch(1200 * kMiB, stream));
  CUgraphExec small = Instantiate(Scratch(900 * kMiB, stream));
  for (int i = 0; i < 10; ++i) CHECK(cuGraphLaunch(i % 3 == 0 ? small : large, stream));
  CHECK(cuCtxSynchronize());
  for (int i = 0; i < 10; ++i) CHECK(cuGraphLaunch(large, other));
  CHECK(cuCtxSynchronize());
  Checkpoint("done");
}
