// This file draws the fragmentation map: the chunks of each allocator that live blocks keep from
// being given back. main.js calls fragmentationMap. The page's data and style sheet call a chunk a
// "stretch".
function allocatorMap(allocator, places) {
  const holders = new Map(allocator.places);
  const placeOf = (id) => holders.get(id) ?? places.get(id) ?? "a smaller site";
  const held = new Map();
  for (const [, bytes, id] of allocator.stretches.flatMap((chunk) => chunk.blocks))
    held.set(placeOf(id), (held.get(placeOf(id)) ?? 0) + bytes);
  const named = [...held.keys()].sort((a, b) => held.get(b) - held.get(a)).slice(0, SITE_COLOURS.length);
  const colour = (place) => SITE_COLOURS[named.indexOf(place)] ?? "var(--soft)";
  const draw = (chunk) => html("div", {},
    html("div", { class: "stretch" }, chunk.blocks.map(([offset, bytes, id]) => html("div", {
      style: `left: ${percent(offset, chunk.bytes)}; width: ${percent(bytes, chunk.bytes)}; background: ${colour(placeOf(id))}`,
      ...tooltip(() => `${formatBytes(bytes)} from ${placeOf(id)}`),
    }))),
    html("small", {}, `${formatBytes(chunk.free)} free of ${formatBytes(chunk.bytes)}`));
  const isPart = sum(allocator.stretches, (chunk) => chunk.free) < allocator.trapped;
  return html("div", {},
    html("h3", {}, `${allocator.name}, GPU ${allocator.device} `,
      mutedText(`${formatBytes(allocator.in_use)} in use, ${formatBytes(allocator.trapped)} trapped, ${formatBytes(allocator.releasable)} releasable${isPart ? "; the worst are shown" : ""}`)),
    html("div", { class: "bar mono" }, named.map((place) => legendKey(colour(place), place)), held.size > named.length && legendKey("var(--soft)", "others")),
    html("div", { class: "stretches" }, [...allocator.stretches].sort((a, b) => b.free - a.free).map(draw)));
}

function fragmentationMap(detail) {
  if (!detail.allocators.length) return null;
  const places = new Map(detail.sites.map((site) => [site.id, site.place]));
  return card("map", detail.is_map_of_oom ? "Fragmentation at the last OOM" : "Fragmentation", [mutedText("Each bar can be given back only when it is empty.")],
    [...detail.allocators].sort((a, b) => b.trapped - a.trapped).map((allocator) => allocatorMap(allocator, places)));
}
