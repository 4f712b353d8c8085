// Who held the memory, callers above callees.
const ROW_HEIGHT = 22;

// `total` may be more than the sites that the page has room for.
function flameTree(sites, total, allFrames) {
  const node = (text, user, parent) => ({ text, user, parent, bytes: 0, children: new Map() });
  const root = node("all", false);
  const add = (path, bytes) => {
    let at = root;
    root.bytes += bytes;
    for (const { text, user } of path) {
      if (!at.children.has(text)) at.children.set(text, node(text, user, at));
      at = at.children.get(text);
      at.bytes += bytes;
    }
  };
  for (const site of sites.filter((each) => each.bytes > 0)) {
    const frames = site.stack.map((number) => data.frames[number]).reverse();
    const own = frames.filter((frame) => frame.user);
    const call = site.kind === "tensor" ? "tensor" : site.call || site.kind;
    add([...(allFrames || !own.length ? frames : own), { text: site.owner ? `${call} in ${site.owner}` : call }], site.bytes);
  }
  if (total > root.bytes) add([{ text: "smaller sites" }], total - root.bytes);
  return root;
}

function frameColour(node, hue) {
  if (!node.user) return "hsl(215 18% 82%)";
  const shade = sum([...node.text], (letter) => letter.codePointAt(0)) % 24;
  return `hsl(${hue + shade} 82% ${74 + shade / 3}%)`;
}

function drawFlame(holder, root, focus, hue) {
  const frames = [];
  let rows = 0;
  const place = (node, row, start, bytes) => {
    rows = Math.max(rows, row + 1);
    frames.push(html("button", {
      class: "frame",
      style: `top: ${row * ROW_HEIGHT}px; left: ${percent(start, focus.bytes)}; width: ${percent(bytes, focus.bytes)}; background: ${frameColour(node, hue)}`,
      click: () => drawFlame(holder, root, node, hue),
      ...tip(() => `${node.text}\n${size(node.bytes)}, ${((100 * node.bytes) / root.bytes).toFixed(1)}%`),
    }, `${node.text} · ${size(node.bytes)}`));
  };
  const descend = (node, row, start) => {
    if (node.bytes < focus.bytes / 1000) return;
    place(node, row, start, node.bytes);
    for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
      descend(child, row + 1, start);
      start += child.bytes;
    }
  };
  const callers = [];
  for (let node = focus.parent; node; node = node.parent) callers.unshift(node);
  callers.forEach((node, row) => place(node, row, 0, focus.bytes));
  descend(focus, callers.length, 0);
  holder.replaceChildren(fill(html("div", { class: "flame", style: `height: ${rows * ROW_HEIGHT}px` }), {}, frames));
}

function flameGraph(id, title, sites, total, hue) {
  if (!sites.some((site) => site.bytes > 0)) return null;
  const holder = html("div", {});
  const all = html("input", { type: "checkbox", change: draw });
  function draw() {
    const root = flameTree(sites, total, all.checked);
    drawFlame(holder, root, root, hue);
  }
  draw();
  return card(id, title, [soft("Click a frame to zoom."), html("label", {}, all, " libraries' frames")], holder);
}
