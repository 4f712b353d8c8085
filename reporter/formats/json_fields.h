// This header gives the JSON name of every field, once. Only json.cc includes it, and passes its
// writer, its reader or its schema builder as `field`.
//
// `field(name, value)` declares a field that every report must have. `field.Optional` declares one
// that a report may lack, which every newly added field must be, so that older reports still open.
// `field.UnlessNull` is optional too, and is not written when it is null. `field.Derived` is
// computed from other fields, so it is written but never read. `field.Includes(applies)` guards
// optional fields that are written only where they apply.
#pragma once

#include "reporter/model/summary.h"

namespace cumemshim {

// A Moment is a breakdown with its totals. The totals are written for the convenience of users'
// scripts, and are computed again after reading.
struct Moment {
  Breakdown& breakdown;
};

void Fields(auto& field, StackFrame& frame) {
  field("function", frame.function);
  field("file", frame.file);
  field("line", frame.line);
  field("module", frame.module);
  field.Optional("offset", frame.offset);
}

void Fields(auto& field, Origin& origin) {
  field.Optional("call", origin.call);
  field.Optional("owner", origin.owner);
  field.Optional("user_frame", origin.user_frame);
  field("stack", origin.stack);
}

void Fields(auto& field, FindingPart& part) {
  field("bytes", part.bytes);
  field("count", part.count);
  Fields(field, part.origin);
}

void Fields(auto& field, Finding& finding) {
  field("id", finding.id);
  field("kind", finding.kind);
  field.Optional("device", finding.device);
  field("bytes", finding.bytes);
  field("count", finding.count);
  field.Optional("abandoned_count", finding.abandoned_count);
  field.Optional("created", finding.created);
  field.Optional("reason", finding.reason);
  Fields(field, finding.origin);
  if (field.Includes(!finding.reference.empty())) {
    field.Optional("reference", finding.reference);
    field.Optional("referenced_by", finding.referenced_by);
    field.Optional("lost_bytes", finding.lost_bytes);
    field.Optional("lost_count", finding.lost_count);
    field.Optional("survived_reset", finding.survived_reset);
  }
  if (field.Includes(!finding.parts.empty())) field.Optional("parts", finding.parts);
}

void Fields(auto& field, GrowthFinding& growth) {
  field.Optional("bytes_per_second", growth.bytes_per_second);
  field.Optional("count_per_second", growth.count_per_second);
  field.Optional("seconds_left", growth.seconds_left);
  field.Optional("kept_by", growth.kept_by);
  field.Optional("kept_as", growth.kept_as);
  Fields(field, static_cast<Finding&>(growth));
}

void Fields(auto& field, HolderFinding& holder) {
  field.Optional("traps", holder.traps);
  Fields(field, static_cast<Finding&>(holder));
}

void Fields(auto& field, SiteChange& change) {
  field("bytes_before", change.bytes_before);
  field("count_before", change.count_before);
  Fields(field, static_cast<Finding&>(change));
}

void Fields(auto& field, PeakChange& change) {
  field("figure", change.figure);
  field("device", change.device);
  field("before", change.before);
  field("after", change.after);
  field("allowed", change.allowed);
  field.Derived("exceeded", change.Exceeds());
}

void Fields(auto& field, BaselineReport& baseline) {
  field("path", baseline.path);
  field("peaks", baseline.peaks);
  field("grew", baseline.grew);
}

void Fields(auto& field, SuppressionReport& suppression) {
  field("line", suppression.line);
  field("text", suppression.text);
  field("matches", suppression.matches);
}

void Fields(auto& field, Timeline& timeline) {
  field("step_seconds", timeline.step_seconds);
  field("in_use", timeline.in_use);
  field("reserved", timeline.reserved);
  field("committed", timeline.committed);
  if (field.Includes(!timeline.spilled.empty())) field.Optional("spilled", timeline.spilled);
}

void Fields(auto& field, Level& level) {
  field("now", level.now);
  field("peak", level.peak);
}

void Fields(auto& field, Spill& spill) {
  field("now", spill.now);
  field("peak", spill.peak);
  field("seconds", spill.seconds);
}

void Fields(auto& field, Reclaimed& reclaimed) {
  field("count", reclaimed.count);
  field("bytes", reclaimed.bytes);
}

void Fields(auto& field, SpillFinding& spill) {
  field("seconds", spill.seconds);
  Fields(field, static_cast<Finding&>(spill));
}

void Fields(auto& field, OccupantReport& occupant) {
  field("offset", occupant.offset);
  field("bytes", occupant.bytes);
  field("id", occupant.id);
}

void Fields(auto& field, ChunkReport& chunk) {
  field("bytes", chunk.bytes);
  field("free", chunk.free);
  field("blocks", chunk.blocks);
}

void Fields(auto& field, TimeSpan& span) {
  field("start", span.start);
  field("end", span.end);
}

void Fields(auto& field, ScopeFigures& scope) {
  field("name", scope.name);
  field("count", scope.count);
  field("peak_in_use", scope.peak_in_use);
  field("peak_increase", scope.peak_increase);
  field("net_change", scope.net_change);
  field("peak_committed", scope.peak_committed);
  field.Optional("spans", scope.spans);
}

void Fields(auto& field, Roles& roles) {
  field("parameters", roles.parameters);
  field("gradients", roles.gradients);
  field("optimizer", roles.optimizer);
  field("activations", roles.activations);
  field("other", roles.other);
}

void Fields(auto& field, ModuleReport& module) {
  field("name", module.name);
  field("class", module.type);
  field("count", module.count);
  field("bytes", module.bytes);
  field("activations", module.activations);
}

void Fields(auto& field, TensorReport& tensor) {
  field("bytes", tensor.bytes);
  field("shape", tensor.shape);
  field("type", tensor.type);
}

// The KV cache stands beside the roles, so that all of theirs add up.
void RoleFields(auto& field, const char* name, const char* kv_cache, std::optional<Roles>& roles) {
  field.UnlessNull(name, roles);
  Bytes none = 0;
  if (field.Includes(roles.has_value())) field.Optional(kv_cache, roles ? roles->kv_cache : none);
}

void Fields(auto& field, FrameworkReport& framework) {
  field("allocated", framework.allocated);
  field("reserved", framework.reserved);
  field.Optional("peak_allocated", framework.peak_allocated);
  field.Optional("peak_reserved", framework.peak_reserved);
  field.Optional("cache_at_peak", framework.cache_at_peak);
  RoleFields(field, "roles", "kv_cache", framework.roles);
  RoleFields(field, "roles_at_peak", "kv_cache_at_peak", framework.roles_at_peak);
  if (field.Includes(framework.roles.has_value())) {
    field.Optional("modules_at_peak", framework.modules_at_peak.each);
    field.Optional("module_groups_at_peak", framework.modules_at_peak.groups);
    field.Optional("largest_tensors", framework.largest_tensors);
  }
}

void Fields(auto& field, GgmlBuffers& buffers) {
  field("weights", buffers.weights);
  field("kv_cache", buffers.kv_cache);
  field("compute", buffers.compute);
  field("other", buffers.other);
}

void Fields(auto& field, GgmlReport& ggml) {
  field("now", ggml.now);
  field("at_peak", ggml.at_peak);
}

void Fields(auto& field, Frameworks& frameworks) {
  field.UnlessNull("pytorch", frameworks[Framework::kPytorch]);
  field.UnlessNull("cupy", frameworks[Framework::kCupy]);
  field.UnlessNull("xla", frameworks[Framework::kXla]);
  field.UnlessNull("own_pool", frameworks[Framework::kOwnPool]);
  field.UnlessNull("ggml", frameworks.ggml);
}

void Fields(auto& field, BatchReport& batch) {
  field("room", batch.room);
  field("fixed", batch.fixed);
  field("scales", batch.scales);
  field("logits", batch.logits);
  field("assumes_adam", batch.assumes_adam);
  field.Derived("share", batch.Share());
}

void Fields(auto& field, HiddenFinding& hidden) {
  field("row", hidden.row);
  field.Optional("device", hidden.device);
  field("bytes", hidden.bytes);
  field.Optional("kernel", hidden.kernel);
  field.Optional("bytes_per_thread", hidden.bytes_per_thread);
  field.Optional("idle_contexts", hidden.idle_contexts);
  Fields(field, hidden.origin);
}

void Fields(auto& field, StallFinding& stall) {
  field("kind", stall.kind);
  field("calls", stall.calls);
  field("seconds", stall.seconds);
  field("slowest_seconds", stall.slowest_seconds);
  field("waiting_calls", stall.waiting_calls);
  field("waiting_seconds", stall.waiting_seconds);
  field("churn", stall.churn);
  Fields(field, stall.origin);
}

void Fields(auto& field, PoolReport& pool) {
  field("mode", pool.mode);
  field("reusable_allocations", pool.reusable_allocations);
  field("saving_seconds", pool.saving_seconds);
  field.Optional("deferring_seconds", pool.deferring_seconds);
  field.Optional("deferrable", pool.deferrable);
  field.Optional("pending", pool.pending);
}

void Fields(auto& field, OwnerTotal& total) {
  field("owner", total.owner);
  field("bytes", total.bytes);
  field("blocks", total.blocks);
  field("objects", total.objects);
  field("hidden_bytes", total.hidden_bytes);
}

void Fields(auto& field, AuditReport& audit) {
  field("problem", audit.problem);
  field("agreed", audit.agreed);
  field("missed", audit.missed);
  field("missed_bytes", audit.missed_bytes);
  field("unconfirmed", audit.unconfirmed);
  field("memory", audit.memory);
}

void Fields(auto& field, Breakdown& rows) {
  field("in_use", rows.in_use);
  field("framework_cache", rows.framework_cache);
  field("pool_idle", rows.pool_idle);
  field("shim_cache", rows.shim_cache);
  field("rounding", rows.rounding);
  field("context", rows.context);
  field("code", rows.code);
  field("local_memory", rows.local_memory);
  field("objects", rows.objects);
  field("unattributed", rows.unattributed);
}

void Fields(auto& field, Moment& moment) {
  field("breakdown", moment.breakdown);
  field.Derived("in_use", moment.breakdown.in_use);
  field.Derived("reserved", moment.breakdown.Reserved());
  field.Derived("committed", moment.breakdown.Committed());
}

void Fields(auto& field, Peaks& peaks) {
  field("in_use", peaks.in_use);
  field("reserved", peaks.reserved);
  field("committed", peaks.committed);
}

void Fields(auto& field, HolderOverTime& holder) {
  field("series", holder.series);
  Fields(field, static_cast<Finding&>(holder));
}

void Fields(auto& field, HoldersOverTime& holders) {
  field("step_seconds", holders.step_seconds);
  field("total", holders.total);
  field("sites", holders.sites);
  field("roles", holders.roles);
}

void Fields(auto& field, DeviceReport& device) {
  field("index", device.index);
  field("uuid", device.uuid);
  field("name", device.name);
  field("integrated", device.integrated);
  field.Optional("total", device.total);
  field("budget", device.budget);
  field("committed_source", device.committed_source);
  field.Optional("fallback_reason", device.fallback_reason);
  field.Optional("driver_stack", device.driver_stack);
  field.Optional("before_teardown", device.before_teardown);
  Moment now{device.now};
  Moment at_peak{device.at_peak};
  field("now", now);
  field("at_peak", at_peak);
  field("peak", device.peak);
  field.Optional("frameworks", device.frameworks);
  field.Optional("timeline", device.timeline);
  field.UnlessNull("holders_over_time", device.holders_over_time);
  field.Optional("spill", device.spill);
  field.UnlessNull("needed", device.needed);
  field.Optional("reclaimed", device.reclaimed);
}

void Fields(auto& field, HostReport& host) {
  field("pinned", host.pinned);
  field("managed", host.managed);
  field.Optional("budget", host.budget);
  field.Optional("pinned_rounding", host.pinned_rounding);
}

void Fields(auto& field, AllocatorReport& allocator) {
  field("allocator", allocator.allocator);
  field("device", allocator.device);
  field("reserved", allocator.reserved);
  field("in_use", allocator.in_use);
  field("releasable", allocator.releasable);
  field("trapped", allocator.trapped);
  field("largest_free", allocator.largest_free);
  field.Optional("rounding", allocator.rounding);
  field.Optional("estimated", allocator.estimated);
  field("held_by", allocator.held_by);
  field.Optional("release_threshold", allocator.release_threshold);
  field.Optional("created_at", allocator.created_at);
  field.Optional("threshold_set_at", allocator.threshold_set_at);
  field.Optional("map", allocator.map);
}

void Fields(auto& field, SystemReport& system) {
  field("total", system.total);
  field("available", system.available);
  field("lowest_available", system.lowest_available);
  field("file_cache", system.file_cache);
  field("process_cpu", system.process_cpu);
  field("process_gpu", system.process_gpu);
  field.Optional("others", system.others);
  field.Optional("driver_pool", system.driver_pool);
  field.Optional("cma_free", system.cma_free);
  field.Optional("machine_available", system.machine_available);
  field.Optional("other_drivers", system.other_drivers);
  field.Optional("driver_pool_estimated", system.driver_pool_estimated);
  field.Optional("swap", system.swap);
  field.Optional("zram", system.zram);
  field.Optional("cgroup_limit", system.cgroup_limit);
  field.Optional("gpu_in_rss", system.gpu_in_rss);
  field.Optional("gpu_in_cgroup", system.gpu_in_cgroup);
  field.Optional("floor", system.floor);
  field.Optional("gaps", system.gaps);
}

void Fields(auto& field, OtherProcess& process) {
  field("pid", process.pid);
  field("name", process.name);
  field("bytes", process.bytes);
  field("idle", process.idle);
}

void Fields(auto& field, OtherProcesses& others) {
  field("bytes", others.bytes);
  field("count", others.count);
  field("idle_bytes", others.idle_bytes);
  field("idle_count", others.idle_count);
  field("largest", others.largest);
}

void Fields(auto& field, RemedyReport& remedy) {
  field("action", remedy.action);
  field("bytes", remedy.bytes);
}

void Fields(auto& field, OomContextReport& oom_context) {
  field("breakdown", oom_context.breakdown);
  field("managed", oom_context.managed);
  field("sufficient_budget", oom_context.sufficient_budget);
  field("holders", oom_context.holders);
  field("other_processes", oom_context.others);
  field("remedies", oom_context.remedies);
  field("system", oom_context.system);
  field.Optional("other_holders", oom_context.other_holders);
  field.Optional("cache_owner", oom_context.cache_owner);
  RoleFields(field, "roles", "kv_cache", oom_context.roles);
  if (field.Includes(oom_context.roles.has_value())) {
    field.Optional("modules", oom_context.modules.each);
    field.Optional("module_groups", oom_context.modules.groups);
  }
  field.UnlessNull("batch", oom_context.batch);
  field.UnlessNull("ggml", oom_context.ggml);
  field.Optional("would_survive_with", oom_context.would_survive_with);
  field.Optional("cannot_reclaim_from", oom_context.cannot_reclaim_from);
}

void Fields(auto& field, EventReport& event) {
  field("type", event.type);
  field("cause", event.cause);
  field.Optional("device", event.device);
  field("requested", event.requested);
  field.Optional("committed", event.committed);
  field.Optional("limit", event.limit);
  field.Optional("seconds", event.seconds);
  field.Optional("count", event.count);
  Fields(field, event.origin);
  field.Optional("trapped", event.trapped);
  field.Optional("mistake", event.bad_free_reason);
  field.Optional("block", event.block);
  field.Optional("earlier_free", event.earlier_free);
  field.Optional("need", event.need);
  field.Optional("limited_by", event.limited_by);
  field.Optional("by_group", event.by_group);
  field.Optional("shortfall", event.shortfall);
  field.Optional("floor", event.floor);
  field.Optional("recovered", event.recovered);
  field.Optional("scene", event.oom_context);
}

void Fields(auto& field, EventCounts& counts) {
  field("warnings", counts.warnings);
  field("ooms", counts.ooms);
  field("bad_frees", counts.bad_frees);
}

void Fields(auto& field, Report& report) {
  field.Derived("schema", kReportSchema);
  field("pid", report.pid);
  field("command", report.command);
  field.Optional("hostname", report.job.hostname);
  field.Optional("rank", report.job.rank);
  field.Optional("ranks", report.job.ranks);
  field.Optional("seconds", report.seconds);
  field.UnlessNull("start_time", report.start_time);
  field("complete", report.complete);
  field.Optional("died", report.died);
  field.Optional("group", report.group);
  field.Optional("at_exit", report.at_exit);
  field("verdict", report.verdict);
  field.Optional("gates", report.gates);
  field.Optional("failed_gates", report.failed_gates);
  field.Optional("blind_spots", report.blind_spots);
  field("devices", report.devices);
  field("host", report.host);
  field.Optional("system", report.system);
  field.Optional("imported", report.imported);
  field.Optional("address_space", report.address_space);
  field("leaks", report.leaks);
  field("retained", report.retained);
  field.Optional("peak_holders", report.peak_holders);
  field.Optional("host_peak_holders", report.host_peak_holders);
  field.Optional("suppressed", report.suppressed);
  field.Optional("suppressions", report.suppressions);
  field.Optional("baseline", report.baseline);
  field("growth", report.growth);
  field("hidden", report.hidden);
  field.Optional("objects", report.objects);
  field.Optional("owners", report.owners);
  field.Optional("stalls", report.stalls);
  field.Optional("pool", report.pool);
  field.Optional("scopes", report.scopes);
  field("fragmentation", report.fragmentation);
  field.Optional("fragmentation_at_oom", report.fragmentation_at_oom);
  field("events", report.events);
  field.Optional("event_counts", report.event_counts);
  field.Optional("audit", report.audit);
  field.Optional("shim_memory", report.shim_memory);
  field.Optional("trends", report.trends);
  field.Optional("spills", report.spills);
  field.Optional("ending", report.ending);
  field.Optional("exit_status", report.exit_status);
  field.Optional("held_by_children", report.held_by_children);
  field.Optional("unwritten_messages", report.unwritten_messages);
}

void Fields(auto& field, SharedFinding& shared) {
  field("processes", shared.processes);
  Fields(field, static_cast<Finding&>(shared));
}

void Fields(auto& field, Spread& spread) {
  field("figure", spread.figure);
  field("least", spread.least);
  field("median", spread.median);
  field("most", spread.most);
  field("most_in", spread.most_in);
}

void Fields(auto& field, Outlier& outlier) {
  field("process", outlier.process);
  field("figure", outlier.figure);
  field("bytes", outlier.bytes);
  field("median", outlier.median);
}

void Fields(auto& field, Summary& summary) {
  field.Derived("schema", kReportSchema);
  field("verdict", summary.verdict);
  field("failed_gates", summary.failed_gates);
  field("unreported", summary.unreported);
  field("missing_ranks", summary.missing_ranks);
  field("spreads", summary.spreads);
  field("outliers", summary.outliers);
  field("leaks", summary.leaks);
  field("growth", summary.growth);
  field("processes", summary.processes);
}

}  // namespace cumemshim
