// The hooks for graphs. A graph's allocations are described when it is built, but are made only
// when it is uploaded or launched.

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "pool/base/units.h"
#include "pool/ledger/ledger.h"
#include "shim/core/shim.h"
#include "shim/driver/captures.h"
#include "shim/driver/queries.h"
#include "shim/hooks/allocation.h"
#include "shim/hooks/handlers.h"
#include "shim/intercept/hooked_call.h"
#include "shim/intercept/intercept.h"
#include "shim/kernel/call_marker.h"
#include "shim/os/heap.h"

namespace cumemshim {
namespace {

Handle StreamKey(CUstream stream) {
  // Any thread-local address tells one thread's default stream from another's.
  return stream == CU_STREAM_PER_THREAD ? HandleOf(&current_call) : HandleOf(stream);
}

// Returns the committed size of the GPU's pool for graph memory.
Bytes GraphPool(const Ledger& ledger, int device) {
  return ledger.account(device).Read().committed[Index(Purpose::kGraphs)];
}

// Forwards a call that gives a graph its memory, unless that would break a budget. A refusal inside
// the driver would strand the graph's memory for good, so the memory is admitted here.
bool ForwardWithinBudget(HookedCall& hooked, const GraphPlan& plan, CUstream stream) {
  Shim& shim = hooked.shim();
  std::vector<std::pair<int, GraphPoolPredictor::Launch>> begun;
  const absl::Cleanup end = [&] {
    for (const auto& [device, launch] : begun) {
      shim.pool.graphs().predictor(device).End(launch, hooked.result() == CUDA_SUCCESS,
                                               GraphPool(shim.ledger(), device));
    }
  };
  for (const auto& [device, footprint] : plan.footprint) {
    if (!shim.ledger().HasDevice(device)) continue;
    shim.fallback.Refresh(device);
    GraphPoolPredictor::Launch launch{plan.serial, StreamKey(stream), footprint,
                                      GraphPool(shim.ledger(), device),
                                      shim.pool.graphs().Occupied(device, plan)};
    shim.pool.graphs().predictor(device).Begin(launch);
    begun.emplace_back(device, launch);
    if (launch.growth != 0 && !hooked.Reserve(device, Need::kGraph, launch.growth)) break;
  }
  return hooked.CallDriverOnce();
}

void NoteNode(HookedCall& hooked, const CUDA_MEM_ALLOC_NODE_PARAMS& node) {
  RecordGraphAllocation(hooked, GpuAt(node.poolProps.location).value_or(node.poolProps.location.id),
                        Address{node.dptr}, node.bytesize);
}

void NotePlan(GraphPlans& plans, const DriverQueries& driver, CUgraphExec executable,
              CUgraph graph) {
  if (plans.InUse()) plans.Instantiated(HandleOf(executable), driver.MemoryNodesOf(graph));
}

bool ForwardLaunch(HookedCall& hooked, CUgraphExec executable, CUstream stream) {
  const GraphPlans& plans = hooked.shim().pool.graphs().plans();
  hooked.marker.intent.maps_graph = plans.InUse();
  const std::shared_ptr<const GraphPlan> plan =
      hooked.PredictsNeeds() && plans.InUse() ? plans.PlanOf(HandleOf(executable)) : nullptr;
  return plan != nullptr ? ForwardWithinBudget(hooked, *plan, stream) : hooked.CallDriverOnce();
}

// If the call also uploads the graph, the driver gives the graph its memory at once.
bool ForwardInstantiate(HookedCall& hooked, CUgraph graph,
                        CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  Shim& shim = hooked.shim();
  if (parameters == nullptr || (parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) == 0 ||
      !hooked.PredictsNeeds())
    return hooked.CallDriverOnce();
  hooked.marker.intent.maps_graph = true;
  parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  return ForwardWithinBudget(hooked, {.footprint = Footprint(shim.driver.MemoryNodesOf(graph))},
                             parameters->hUploadStream);
}

}  // namespace

void RecordGraphAllocation(HookedCall& hooked, int device, Address address, Bytes size) {
  Shim& shim = hooked.shim();
  if (!shim.ledger().HasDevice(device) || address == Address{} || HeapRanOut()) return;
  shim.audit.AddKnown(address, size);
  shim.pool.graphs().plans().NodeAdded(address, {.size = size,
                                                 .site = hooked.Site(Kind::kGraphMemory, device),
                                                 .kind = Kind::kGraphMemory,
                                                 .device = static_cast<std::int8_t>(device)});
}

CUresult BeginCapture(const Call& call, CUstream stream, CUgraph target) {
  ExpectCapture();
  const CUresult result = Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (hooked.CallDriverOnce()) hooked.shim().captures.Add(stream, target);
  });
  if (result != CUDA_SUCCESS) --open_captures;
  return result;
}

CUresult EndCapture(const Call& call, CUstream stream, const CUgraph* out) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    Shim& shim = hooked.shim();
    // A capture that was invalidated ends with an error.
    const bool succeeded = hooked.CallDriverOnce();
    if (!succeeded && shim.driver.IsCapturing(stream)) return;
    CUgraph target = shim.captures.Remove(stream);
    if (succeeded && out != nullptr && *out != target)
      RecordObject(hooked, Kind::kGraph, AddressOf(*out));
  });
}

CUresult GraphAddAllocation(const Call& call, const CUDA_MEM_ALLOC_NODE_PARAMS* node) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (hooked.CallDriverOnce()) NoteNode(hooked, *node);
  });
}

CUresult GraphAddNode(const Call& call, const void* parameters) {
  // This is the start of CUgraphNodeParams, which the first toolkits of CUDA 12 lack.
  struct Node {
    CUgraphNodeType type;
    int reserved[3];
    union {
      CUDA_MEM_ALLOC_NODE_PARAMS allocation;
      struct {
        CUgraph graph;
        int is_moved;  // Before CUDA 12.9 this was padding that had to be zero.
      } child;
    };
  };
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    const auto* const node = static_cast<const Node*>(parameters);
    if (!hooked.CallDriverOnce()) return;
    if (node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) NoteNode(hooked, node->allocation);
    // A child graph that was moved into its parent is no longer the program's to destroy.
    if (node->type == CU_GRAPH_NODE_TYPE_GRAPH && node->child.is_moved != 0)
      hooked.shim().pool.objects().Destroy(AddressOf(node->child.graph), [] { return true; });
  });
}

CUresult GraphDestroy(const Call& call, CUgraph graph) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    Shim& shim = hooked.shim();
    GraphPlans& plans = shim.pool.graphs().plans();
    if (plans.InUse()) plans.GraphDestroyed(shim.driver.MemoryNodesOf(graph));
    ForwardDestroy(hooked, Kind::kGraph, AddressOf(graph));
  });
}

CUresult GraphInstantiate(const Call& call, CUgraphExec* out, CUgraph graph,
                          CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    if (!ForwardInstantiate(hooked, graph, parameters)) return;
    RecordObject(hooked, Kind::kExecutableGraph, AddressOf(*out));
    Shim& shim = hooked.shim();
    NotePlan(shim.pool.graphs().plans(), shim.driver, *out, graph);
  });
}

CUresult GraphUpdate(const Call& call, CUgraphExec executable, CUgraph graph) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    Shim& shim = hooked.shim();
    if (hooked.CallDriverOnce())
      NotePlan(shim.pool.graphs().plans(), shim.driver, executable, graph);
  });
}

CUresult GraphExecDestroy(const Call& call, CUgraphExec executable) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    hooked.shim().pool.graphs().plans().ExecutableDestroyed(HandleOf(executable));
    ForwardDestroy(hooked, Kind::kExecutableGraph, AddressOf(executable));
  });
}

CUresult GraphUpload(const Call& call, CUgraphExec executable, CUstream stream) {
  return Intercept(call, Purpose::kObjects,
                   [&](HookedCall& hooked) { ForwardLaunch(hooked, executable, stream); });
}

CUresult GraphLaunch(const Call& call, CUgraphExec executable, CUstream stream) {
  return Intercept(call, Purpose::kObjects, [&](HookedCall& hooked) {
    hooked.NoteWork();
    hooked.shim().contexts.NoteLaunch();
    hooked.CountLaunch();
    if (ForwardLaunch(hooked, executable, stream))
      hooked.shim().pool.GraphLaunched(HandleOf(executable));
  });
}

}  // namespace cumemshim
