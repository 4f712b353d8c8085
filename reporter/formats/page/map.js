// The stretches of each allocator that live blocks keep from being given back.
const SITE_COLOURS = ["#e8833a", "#3b82d6", "#3aa876", "#b565c9", "#d6b223", "#d9566b"];

function allocatorMap(allocator, places) {
  const placeOf = (id) => places.get(id) ?? "a smaller site";
  const held = new Map();
  for (const [, bytes, id] of allocator.stretches.flatMap((stretch) => stretch.blocks))
    held.set(placeOf(id), (held.get(placeOf(id)) ?? 0) + bytes);
  const named = [...held.keys()].sort((a, b) => held.get(b) - held.get(a)).slice(0, SITE_COLOURS.length);
  const colour = (place) => SITE_COLOURS[named.indexOf(place)] ?? "var(--soft)";
  const draw = (stretch) => html("div", {},
    html("div", { class: "stretch" }, stretch.blocks.map(([offset, bytes, id]) => html("div", {
      style: `left: ${percent(offset, stretch.bytes)}; width: ${percent(bytes, stretch.bytes)}; background: ${colour(placeOf(id))}`,
      ...tip(() => `${size(bytes)} from ${placeOf(id)}`),
    }))),
    html("small", {}, `${size(stretch.free)} free of ${size(stretch.bytes)}`));
  const isPart = sum(allocator.stretches, (stretch) => stretch.free) < allocator.trapped;
  return html("div", {},
    html("h3", {}, `${allocator.name}, GPU ${allocator.device} `,
      soft(`${size(allocator.in_use)} in use, ${size(allocator.trapped)} trapped, ${size(allocator.releasable)} releasable${isPart ? "; the worst are shown" : ""}`)),
    html("div", { class: "bar mono" }, named.map((place) => key(colour(place), place)), held.size > named.length && key("var(--soft)", "others")),
    html("div", { class: "stretches" }, [...allocator.stretches].sort((a, b) => b.free - a.free).map(draw)));
}

function fragmentationMap(detail) {
  if (!detail.allocators.length) return null;
  const places = new Map(detail.sites.map((site) => [site.id, site.place]));
  return card("map", "Fragmentation", [soft("Each bar can be given back only when it is empty.")],
    [...detail.allocators].sort((a, b) => b.trapped - a.trapped).map((allocator) => allocatorMap(allocator, places)));
}
