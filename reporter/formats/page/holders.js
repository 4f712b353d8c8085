// This file splits the timeline's memory in use into bands, by call site or by role, and lists who
// held it at one moment. timeline.js calls bandsOf and holdersAt.

// Returns every holder's series, and then the rest. The largest have a colour each, and those that
// came first lie lowest, so that a leak shows as a wedge on top.
function bandsOf(stacks, by) {
  const merged = new Map();
  for (const [name, series] of stacks[by])
    merged.set(name, stacks.total.map((_, i) => (series[i] ?? 0) + (merged.get(name)?.[i] ?? 0)));
  const all = [...merged].map(([name, series]) => ({ name, series, colour: "var(--others)" }))
    .filter(({ series }) => series.some(Boolean));
  if (by === "site") all.sort((a, b) => Math.max(...b.series) - Math.max(...a.series));
  const named = all.slice(0, SITE_COLOURS.length);
  named.forEach((band, i) => { band.colour = SITE_COLOURS[i]; });
  const halfFullAt = ({ series }) => series.findIndex((bytes) => 2 * bytes >= Math.max(...series));
  if (by === "site") named.sort((a, b) => halfFullAt(a) - halfFullAt(b));
  const rest = stacks.total.map((total, i) => Math.max(0, total - sum(all, ({ series }) => series[i])));
  return [...named, ...all.slice(named.length), { name: by === "site" ? "smaller sites" : "other", series: rest, colour: "var(--others)" }];
}

function drawBands(stacks, bands, x, y, end) {
  const tops = stacks.total.map(() => 0);
  const outlines = bands.map(({ series, colour }) => svg("path", {
    class: "band", fill: colour,
    d: `M${x(0)},${y(0)}${series.map((bytes, i) => `V${y(tops[i] += bytes)}H${x(Math.min(end, (i + 1) * stacks.step))}`).join("")}V${y(0)}Z`,
  }));
  return outlines.reverse();
}

function holdersAt(stacks, bands, seconds) {
  const step = Math.max(0, Math.min(stacks.total.length - 1, Math.floor(seconds / stacks.step)));
  const total = stacks.total[step];
  const held = bands.filter(({ series }) => series[step] > 0).sort((a, b) => b.series[step] - a.series[step]);
  return [
    html("h3", {}, `${formatBytes(total)} in use at about ${formatDuration(seconds)}`),
    html("div", { class: "holders mono" }, held.map(({ name, series, colour }) =>
      html("div", {}, legendKey(colour, html("b", {}, formatBytes(series[step]))), ` ${name}`))),
  ];
}
