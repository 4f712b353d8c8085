// This file draws a GPU's in-use, reserved, committed and spilled memory over time, with the budget,
// the events and the scopes. main.js calls timeline.
const FIGURES = [["committed", "OS-committed"], ["reserved", "reserved"], ["in_use", "in use"]];
const PLOT = { left: 76, right: 1116, top: 16, bottom: 226, lane: 16 };

// Returns the ticks from 0 to `end`, spaced by the first of `steps` that gives at most seven
// intervals.
function ticks(end, steps) {
  const step = steps.find((each) => end / each <= 7) ?? end;
  return Array.from({ length: Math.floor(end / step) + 1 }, (_, i) => i * step);
}

function axes(end, top, x, y) {
  const unit = timeUnit(end);
  const times = [1e-3, 0.01, 0.1, 1, 10, 100].flatMap((power) => [1, 2, 5].map((n) => n * power * unit[0]));
  const sizes = Array.from({ length: 64 }, (_, power) => 2 ** power);
  return [
    ...ticks(top, sizes).map((bytes) => svg("g", {},
      svg("line", { class: "grid", x1: PLOT.left, x2: PLOT.right, y1: y(bytes), y2: y(bytes) }),
      svg("text", { x: PLOT.left - 6, y: y(bytes) + 4, "text-anchor": "end" }, formatBytes(bytes)))),
    ...ticks(end, times).map((time) =>
      svg("text", { x: x(time), y: PLOT.bottom + 16, "text-anchor": "middle" }, formatDuration(time, unit))),
  ];
}

function scopeLane(scope, lane, x) {
  const y = PLOT.bottom + 28 + lane * PLOT.lane;
  const name = [...scope.name];
  return svg("g", { class: "scope", ...tooltip(() => `${scope.name}\n${scope.count} ×, peak ${formatBytes(scope.peak)} in use`) },
    svg("text", { x: PLOT.left - 6, y: y + 9, "text-anchor": "end" },
      name.length > 11 ? `${name.slice(0, 10).join("")}…` : scope.name),
    scope.spans.map(([start, end]) =>
      svg("rect", { class: "span", x: x(start), y, width: Math.max(1.5, x(end) - x(start)), height: 10, rx: 2 })));
}

// `choice` holds the chosen moment, and is told when that changes.
function chart(detail, device, figures, withBudget, bands, choice) {
  const points = device.committed.length;
  const end = Math.max(points * device.step, detail.seconds, 1e-3);
  const withSpilled = withBudget ? device.spilled.map((bytes, i) => bytes + device.committed[i]) : [];
  const top = 1.05 * Math.max(1, withBudget ? device.budget : 0, ...figures.flatMap(([name]) => device[name]),
    ...(bands ? device.stacks.total : []), ...withSpilled);
  const x = (seconds) => PLOT.left + ((PLOT.right - PLOT.left) * seconds) / end;
  const y = (bytes) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * bytes) / top;
  const area = (name, series = device[name]) => svg("path", {
    class: name, fill: `var(--${name})`,
    d: `M${x(0)},${y(0)}${series.map((bytes, i) => `V${y(bytes)}H${x((i + 1) * device.step)}`).join("")}V${y(0)}Z`,
  });
  const cursor = svg("line", { class: "cursor", y1: PLOT.top, y2: PLOT.bottom, visibility: "hidden" });
  const chosen = svg("line", { class: "chosen", y1: PLOT.top, y2: PLOT.bottom });
  const choose = (seconds) => {
    fill(chosen, { x1: x(seconds), x2: x(seconds) }, []);
    choice.set(seconds);
  };
  choose(choice.seconds);
  let step = 0;
  const moveTo = (wanted) => {
    step = Math.max(0, Math.min(points - 1, wanted));
    const at = x((step + 0.5) * device.step);
    fill(cursor, { x1: at, x2: at, visibility: "visible" }, []);
    return [formatDuration(step * device.step), ...FIGURES.map(([name, label]) => `${label} ${formatBytes(device[name][step])}`),
      ...(device.spilled[step] ? [`spilled ${formatBytes(device.spilled[step])}`] : [])].join("\n");
  };
  const readOut = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    return moveTo(event.type === "focus" ? step : Math.floor(((event.clientX - box.left) / box.width) * end / device.step));
  };
  const keydown = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1, PageUp: -16, PageDown: 16, Home: -points, End: points }[event.key];
    if (!move) return;
    event.preventDefault();
    const text = moveTo(step + move);
    choose((step + 0.5) * device.step);
    const { left, top } = cursor.getBoundingClientRect();
    showTip(text, left, top);
  };
  const mark = (event) => svg("g", { class: `event ${event.type}`, tabindex: 0, ...tooltip(() => event.text), click: () => choose(event.seconds) },
    svg("line", { x1: x(event.seconds), x2: x(event.seconds), y1: PLOT.top, y2: PLOT.bottom }),
    svg("path", { d: `M${x(event.seconds)},${PLOT.top}l-6,-11h12z` }));
  return svg("svg", { viewBox: `0 0 1140 ${PLOT.bottom + 26 + detail.scopes.length * PLOT.lane}`, role: "group", "aria-label": "Memory over time" },
    withSpilled.length > 0 && area("spilled", withSpilled), figures.map(([name]) => area(name)),
    bands && drawBands(device.stacks, bands, x, y, end), axes(end, top, x, y),
    withBudget && device.budget > 0 && svg("g", {},
      svg("line", { class: "budget", x1: PLOT.left, x2: PLOT.right, y1: y(device.budget), y2: y(device.budget) }),
      svg("text", { x: PLOT.left + 6, y: y(device.budget) - 4 }, `budget ${formatBytes(device.budget)}`)),
    svg("rect", { class: "plot", x: PLOT.left, y: PLOT.top, width: PLOT.right - PLOT.left, height: PLOT.bottom - PLOT.top,
                  fill: "transparent", tabindex: 0, keydown, click(event) { readOut(event); choose((step + 0.5) * device.step); },
                  ...tooltip(readOut), mouseout: () => cursor.setAttribute("visibility", "hidden") }),
    bands && chosen, cursor, detail.events.filter((event) => event.device === device.index).map(mark),
    detail.scopes.map((scope, lane) => scopeLane(scope, lane, x)));
}

function timeline(detail, device) {
  const id = `timeline-${device.index}`;
  const title = `GPU ${device.index}, ${device.name}`;
  if (!device.committed.length) return card(id, title, [], mutedText("This report has no timeline."));
  const container = html("div", {});
  // A context can dwarf what the program holds, so each figure can be left out.
  const boxes = FIGURES.map(([name]) => html("input", { type: "checkbox", name, checked: "", change: draw }));
  const { stacks } = device;
  const ways = stacks ? ["role", "site"].filter((by) => stacks[by].length) : [];
  const stackBy = html("select", { "aria-label": "Stack by", change: draw },
    ways.map((by) => html("option", { value: by }, by === "site" ? "by call site" : "by role")));
  // Roles explain a training step, and only a call site explains a leak.
  if (ways.includes("site") && (detail.sites.some((site) => site.list === "growth") || stacks.role.every(([, series]) => !series.some(Boolean))))
    stackBy.value = "site";
  const panel = html("div", { class: "moment", "aria-live": "polite" });
  const lastOom = detail.events.findLast((event) => event.type === "oom" && event.device === device.index);
  const fullest = stacks ? (stacks.total.indexOf(Math.max(...stacks.total)) + 0.5) * stacks.step : 0;
  let seconds = Math.min(lastOom?.seconds ?? fullest, detail.seconds);
  function draw() {
    const bands = ways.length > 0 && boxes.at(-1).checked && bandsOf(stacks, stackBy.value);
    const set = (chosen) => {
      seconds = chosen;
      panel.replaceChildren(...(bands ? holdersAt(stacks, bands, seconds) : []));
    };
    container.replaceChildren(chart(detail, device, FIGURES.filter((_, i) => boxes[i].checked), boxes[0].checked, bands, { seconds, set }));
  }
  draw();
  return card(id, title,
    [ways.length > 0 && stackBy,
      ...FIGURES.map(([name, label], i) => html("label", {}, boxes[i], legendKey(`var(--${name})`, label))).reverse(),
      device.spilled.length > 0 && legendKey("var(--spilled)", "spilled to RAM")],
    container, panel,
    mutedText(`Each step shows the highest value in ${formatDuration(device.step)}.`
      + (stacks ? ` Click, or use the arrow keys, to see who held the memory when it was fullest within ${formatDuration(stacks.step)} of then.` : "")));
}
