// Graphs, whose allocations are described at one time and made at another.
#include "shim/driver/captures.h"
#include "shim/hooks/allocation.h"
#include "shim/hooks/graph_budget.h"
#include "shim/hooks/handlers.h"
#include "shim/process/heap.h"

namespace cumemshim {
namespace {

void NoteNode(Interception& interception, const CUDA_MEM_ALLOC_NODE_PARAMS& node) {
  RecordGraphAllocation(interception, node.poolProps.location.id, Address{node.dptr},
                        node.bytesize);
}

void NotePlan(Shim& shim, CUgraphExec executable, CUgraph graph) {
  GraphPlans& plans = shim.pool().graphs();
  if (plans.InUse()) plans.Instantiated(HandleOf(executable), shim.graph_reader().Read(graph));
}

bool ForwardLaunch(Interception& interception, CUgraphExec executable, CUstream stream) {
  const GraphPlans& plans = interception.shim().pool().graphs();
  interception.marker.maps_graph = plans.InUse();
  const std::shared_ptr<const GraphPlan> plan =
      interception.shim().predicts_needs() && plans.InUse() ? plans.PlanOf(HandleOf(executable))
                                                            : nullptr;
  return plan != nullptr ? ForwardWithinBudget(interception, *plan, stream)
                         : interception.Forward();
}

// Asked to upload the graph too, the driver gives it its memory at once.
bool ForwardInstantiate(Interception& interception, CUgraph graph,
                        CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  Shim& shim = interception.shim();
  if (parameters == nullptr || (parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) == 0 ||
      !shim.predicts_needs())
    return interception.Forward();
  interception.marker.maps_graph = true;
  parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  return ForwardWithinBudget(interception,
                             {.footprint = Footprint(shim.graph_reader().Read(graph))},
                             parameters->hUploadStream);
}

}  // namespace

void RecordGraphAllocation(Interception& interception, int device, Address address, Bytes size) {
  Shim& shim = interception.shim();
  if (!shim.ledger().HasDevice(device) || address == Address{} || HeapRanOut()) return;
  shim.audit().Foresee(address, size);
  shim.pool().graphs().NodeAdded(address, {.size = size,
                                           .site = interception.Site(Kind::kGraphMemory, device),
                                           .kind = Kind::kGraphMemory,
                                           .device = static_cast<std::int8_t>(device)});
}

CUresult BeginCapture(const Call& call) {
  ExpectCaptures();
  return call.forward();
}

CUresult BeginCaptureInto(const Call& call, CUstream stream, CUgraph graph) {
  ExpectCaptures();
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    if (interception.Forward()) interception.shim().lent_graphs().Lend(stream, graph);
  });
}

CUresult EndCapture(const Call& call, CUstream stream, const CUgraph* out) {
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    if (!interception.Forward()) return;
    CUgraph lent = interception.shim().lent_graphs().TakeBack(stream);
    if (out != nullptr && *out != lent) RecordObject(interception, Kind::kGraph, AddressOf(*out));
  });
}

CUresult GraphAddAllocation(const Call& call, const CUDA_MEM_ALLOC_NODE_PARAMS* node) {
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    if (interception.Forward()) NoteNode(interception, *node);
  });
}

CUresult GraphAddNode(const Call& call, const void* parameters) {
  // The start of CUgraphNodeParams, which the first toolkits of CUDA 12 lack.
  struct Node {
    CUgraphNodeType type;
    int reserved[3];
    union {
      CUDA_MEM_ALLOC_NODE_PARAMS allocation;
      struct {
        CUgraph graph;
        int is_moved;  // Before CUDA 12.9, padding that has to be zero.
      } child;
    };
  };
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    const auto* const node = static_cast<const Node*>(parameters);
    if (!interception.Forward()) return;
    if (node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) NoteNode(interception, node->allocation);
    // It is no longer the program's to destroy.
    if (node->type == CU_GRAPH_NODE_TYPE_GRAPH && node->child.is_moved != 0)
      interception.shim().pool().objects().Destroy(AddressOf(node->child.graph),
                                                   [] { return true; });
  });
}

CUresult GraphDestroy(const Call& call, CUgraph graph) {
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    Shim& shim = interception.shim();
    GraphPlans& plans = shim.pool().graphs();
    if (plans.InUse()) plans.GraphDestroyed(shim.graph_reader().Read(graph));
    ForwardDestroy(interception, Kind::kGraph, AddressOf(graph));
  });
}

CUresult GraphInstantiate(const Call& call, CUgraphExec* out, CUgraph graph,
                          CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    if (!ForwardInstantiate(interception, graph, parameters)) return;
    RecordObject(interception, Kind::kExecutableGraph, AddressOf(*out));
    NotePlan(interception.shim(), *out, graph);
  });
}

CUresult GraphUpdate(const Call& call, CUgraphExec executable, CUgraph graph) {
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    if (interception.Forward()) NotePlan(interception.shim(), executable, graph);
  });
}

CUresult GraphExecDestroy(const Call& call, CUgraphExec executable) {
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    interception.shim().pool().graphs().ExecutableDestroyed(HandleOf(executable));
    ForwardDestroy(interception, Kind::kExecutableGraph, AddressOf(executable));
  });
}

CUresult GraphUpload(const Call& call, CUgraphExec executable, CUstream stream) {
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    ForwardLaunch(interception, executable, stream);
  });
}

CUresult GraphLaunch(const Call& call, CUgraphExec executable, CUstream stream) {
  return Intercept(call, Purpose::kObjects, [&](Interception& interception) {
    interception.NoteWork();
    interception.shim().contexts().NoteLaunch();
    if (ForwardLaunch(interception, executable, stream))
      interception.shim().pool().GraphLaunched(HandleOf(executable));
  });
}

}  // namespace cumemshim
